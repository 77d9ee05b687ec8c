"""A server's answer as the policy sees it, and back again."""

import copy
from collections.abc import Iterator
from typing import Any

from mcp.types import ErrorData, JSONRPCError, RequestId

from ...run.endings import Abandoned
from ...run.tool_call import ToolCall
from ..support import ToolFailed
from .messages import Answer, Json, error_result, object_at, response


def present(call: ToolCall, answer: Answer) -> None:
    if isinstance(answer, JSONRPCError):
        call.failure = ToolFailed(f"the server answered with error {answer.error.code}")
        call.result = answer.error.model_dump(exclude_unset=True, exclude={"code"})
    elif _comes_later(answer.result):
        call.failure = Abandoned("the server put its result off, as for a task")
        call.result = error_result("The tool may be running, but its result comes later and cannot be screened.")
    else:
        call.failure = ToolFailed("the server marked its result as an error") if answer.result.get("isError") else None
        call.result = copy.deepcopy(answer.result)
        # Masking a run of digits in base64 would only break the file.
        for holder, key in _binary_fields(call.result):
            holder[key] = ""


def screened(request_id: RequestId, answer: Answer, result: Any) -> Answer:
    """The answer for the client, from what the policy left of the result."""
    if isinstance(answer, JSONRPCError):
        fault = ErrorData.model_validate({**result, "code": answer.error.code})
        return JSONRPCError(jsonrpc="2.0", id=request_id, error=fault)
    result = copy.deepcopy(result)
    if not _comes_later(answer.result):
        for (holder, key), (original, _) in zip(_binary_fields(result), _binary_fields(answer.result), strict=True):
            holder[key] = original[key]
    return response(request_id, result)


def _comes_later(result: Json) -> bool:
    return result.get("resultType") not in (None, "complete") or ("task" in result and "content" not in result)


def _binary_fields(result: Json) -> Iterator[tuple[Json, str]]:
    content = result.get("content")
    for block in map(object_at, content if isinstance(content, list) else ()):
        if block.get("type") in ("image", "audio") and "data" in block:
            yield block, "data"
        elif "blob" in (resource := object_at(block, "resource")):
            yield resource, "blob"
