"""Rendering a page. Whatever an agent wrote is escaped, and its hidden characters are written out."""

import base64
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from jinja2.filters import do_xmlattr
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.responses import HTMLResponse

from ...plain_text import visible
from ...store.clock import now
from . import edits, excerpts, values

_HERE = Path(__file__).parent
# They are inlined, so that no route needs to answer without a key. The CSP allows them by their hashes.
_STYLE, _SCRIPT = (
    "\n".join(file.read_text(encoding="utf-8") for file in sorted(_HERE.glob(f"static/*.{kind}")))
    for kind in ("css", "js")
)


def _hashed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "content-security-policy": f"default-src 'none'; style-src {_hashed(_STYLE)}; script-src {_hashed(_SCRIPT)}; "
    "connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _shown(value: object) -> str:
    return value if isinstance(value, Markup) else "" if value is None else visible(str(value))


@jinja2.pass_context
def _live(context: Context, id: str, element: str = "div", *, caller: Callable[[], str], **attributes: str) -> Markup:
    """A part that the page's script keeps current. If the browser has this version, only an empty marker is sent."""
    written, content = do_xmlattr(context.eval_ctx, attributes), caller()
    version = hashlib.sha256(f"{written}{content}".encode()).hexdigest()[:10]
    visit = context.get("visit")
    if visit and visit.shown.get(id) == version:
        written = content = ""
    part = Markup('<{0} id="{1}" data-version="{2}"{3}>{4}</{0}>')
    return part.format(element, id, version, Markup(written), Markup(content))


def run_link(run_id: str, action: str = "timeline") -> str:
    """The id goes in the query, since an agent chooses it and a browser would resolve `a/../b` in a path."""
    return f"/runs/{action}?{urlencode({'id': run_id})}"


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "json": lambda value: json.dumps(value, ensure_ascii=False),
    "digest": edits.digest_of,
    "clipped": values.clipped,
    "run_link": run_link,
    "lines": values.lines,
    "as_typed": values.as_typed,
    "moment": values.moment,
    "shortened": excerpts.shortened,
}
_templates.globals |= {"live": _live, "now": now, "style": Markup(_STYLE), "script": Markup(_SCRIPT)}


def page(name: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(**values), status, HEADERS)
