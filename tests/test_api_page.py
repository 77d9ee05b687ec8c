"""The API reference has every public name, with the signature that the code has."""

import importlib
import inspect
import re
from pathlib import Path

from tests.released.test_names import MEMBERS, MODULES, NOT_OURS, OPAQUE, python_names

PAGE = (Path(__file__).parent.parent / "docs/guide/api.md").read_text(encoding="utf-8")
SPANS = {span.removeprefix("await ") for span in re.findall(r"`([^`\n]+)`", PAGE)}


def as_written(name, function):
    """Such as `reject(approval_id, *, by, reason=None)`."""
    plain = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([each for each in plain if each.name != 'self'])}"


def functions():
    for suffix in MODULES:
        module = importlib.import_module(f"openbox_governance{suffix}")
        for name in set(module.__all__) - set(OPAQUE):
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield name, value
            elif inspect.isclass(value) and value.__module__.startswith("openbox_governance"):
                for member, function in vars(value).items():
                    ours = not member.startswith("_") and not NOT_OURS.search(f"{name}.{member}")
                    if ours and inspect.isfunction(function):
                        yield member, function
                if any(span.startswith(f"{name}(") for span in SPANS):
                    yield name, value.__init__


def test_every_public_name_is_on_the_page():
    names = {name.rpartition(".")[2] for name in python_names() if "(" not in name and not NOT_OURS.search(name)}
    names |= {name for members in MEMBERS.values() for name in members.split()}
    assert names - {span.partition("(")[0].rpartition(".")[2] for span in SPANS} == set()


def test_every_signature_is_the_real_one():
    assert {as_written(name, function) for name, function in functions()} - SPANS == set()
