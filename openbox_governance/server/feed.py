"""The JSON route of the record's feed. Docstrings and descriptions here are the text of the OpenAPI document."""

import json

from pydantic import BaseModel, Field
from starlette.responses import Response

from ..audit.cursors import START, BadCursor, LostCursor
from ..audit.feed import MAX_PAGE, read_page
from ..protocol.values import JsonObject
from ..store import Store
from .routing import ApiRoute
from .service import Refused, Service


class RecordsQuery(BaseModel):
    after: str = Field(START, description="The `cursor` of the page before. Without it, the first page.")
    limit: int = Field(100, ge=1, le=MAX_PAGE, description="At most this many. A page of large records has fewer.")


class RecordsReply(BaseModel):
    records: list[JsonObject] = Field(description="Rows as `audit export` writes them. Empty if there is no new one.")
    cursor: str = Field(description="What to pass as `after` next.")


async def list_records(service: Service, query: RecordsQuery) -> Response:
    """Read the record in pages, each row exactly once. A cursor from beyond a restored backup gets 409."""
    try:
        return await service.slow(_page, service.store, query)
    except LostCursor as fault:
        raise Refused(409, "lost_cursor", str(fault)) from None
    except BadCursor as fault:
        raise Refused(400, "bad_cursor", str(fault)) from None


def _page(store: Store, query: RecordsQuery) -> Response:
    page = read_page(store, query.after, query.limit)
    # With the export's encoder, so that every value arrives as the row's checksum has it.
    body = json.dumps({"records": [row for row, _ in page.rows], "cursor": str(page.cursor)})
    return Response(body, media_type="application/json")


ROUTES = [ApiRoute("GET", "/api/v1/records", list_records, ["auditor"], "One page.", reply=RecordsReply)]
