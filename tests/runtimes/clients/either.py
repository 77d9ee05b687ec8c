"""One test body for a sync client and an async one."""

import contextlib
import inspect

CARD = "4111 1111 1111 1111"
MASKING = {"redact": [{"find": ["card"], "in": ["prompt", "reply", "tool_result"]}]}
BANNED = {"rules": [{"id": "banned", "event": "model", "when": 'model == "banned"', "verdict": "block"}]}


def user(content):
    return [{"role": "user", "content": content}]


async def got(value):
    return await value if inspect.isawaitable(value) else value


async def read(items):
    return [each async for each in items] if hasattr(items, "__aiter__") else list(items)


@contextlib.asynccontextmanager
async def entered(manager):
    async with contextlib.AsyncExitStack() as stack:
        is_async = hasattr(manager, "__aenter__")
        yield await stack.enter_async_context(manager) if is_async else stack.enter_context(manager)
