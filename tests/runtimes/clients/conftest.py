import contextlib
import inspect

import pytest

from openbox_governance import Governance
from openbox_governance.testing.conformance import Scenario
from tests.runtimes.clients.apis import Chat, Endpoint, Messages, Responses


@pytest.fixture(params=[Chat(), Responses(), Messages()], ids=["chat", "responses", "messages"])
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture
async def wire(fake_core):
    """Gives a governed client and its endpoint, whose model says `says`. With no policy, `fake_core` judges."""
    async with contextlib.AsyncExitStack() as cleanup:

        def wire(api, says="Fine.", policy=None, is_async=False, client=None, **options):
            source = {"policy": policy, "store": "record.db"} if policy else fake_core.options
            endpoint = Endpoint(api, Scenario([says] * 5))
            cleanup.callback(endpoint.close)
            endpoint.governance = cleanup.enter_context(Governance(**source, **options))
            endpoint.plain = endpoint.client(is_async, **(client or {}))
            cleanup.push_async_callback(close, endpoint.plain)
            return api.govern(endpoint.plain, endpoint.governance), endpoint

        yield wire


async def close(client):
    if inspect.isawaitable(closing := client.close()):
        await closing
