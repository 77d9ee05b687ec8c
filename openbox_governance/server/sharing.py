"""The route from which an agent that decides locally fetches its own policy."""

from typing import Annotated

from pydantic import AfterValidator, Field, RootModel
from starlette.requests import Request

from ..engine import Engine
from ..engine.freezes import covers_identity
from ..policy.layers import layers_of
from ..protocol.reading import text_in
from ..protocol.sharing import SHARED_POLICY_PATH, SharedFreeze, SharedPolicy
from ..store import freezes, runs
from ..store.keys import Key
from ..version import __version__
from .models import MAX_BYTES, Body
from .routing import ApiRoute
from .service import Refused, Service


class SharedPolicyBody(Body):
    """What the agent holds."""

    max_bytes = MAX_BYTES

    digest: str | None = Field(None, max_length=64, description="Of its policy, whose text is then not sent again.")
    run_ids: list[Annotated[str, AfterValidator(lambda value: text_in({"id": value}, "id"))]] = Field(
        [], description="Its open runs."
    )


class SharedPolicyReply(RootModel[SharedPolicy]):
    """The agent's policy. A freeze comes without its reason and its context's values."""


async def shared_policy(request: Request, service: Service, key: Key, body: SharedPolicyBody) -> SharedPolicyReply:
    """Fetch this agent's policy, and the stops and freezes that concern it. It needs `serve --share-policy`."""
    if not service.engine.policies.is_shared:
        raise Refused(404, "not_shared", "This server keeps its policy to itself. Start it with --share-policy.")
    return SharedPolicyReply.model_construct(await service.slow(_share, service.engine, key.name, body))


def _share(engine: Engine, name: str, body: SharedPolicyBody) -> SharedPolicy:
    owner = runs.owner_of(name)
    policy = engine.policy_of(owner)
    with engine.store.read() as tx:
        over_it = [freeze for freeze in freezes.in_force(tx) if covers_identity(freeze, name)]
        stopped = runs.halted_or_ended(tx, owner, body.run_ids)
    texts: list[str | None] = [] if policy.digest == body.digest else [each.policy.text for each in layers_of(policy)]
    base, own = [*texts, None, None][:2]
    shared = tuple(SharedFreeze(freeze.id, freeze.tool, tuple(sorted(freeze.context))) for freeze in over_it)
    return SharedPolicy(__version__, name, policy.digest, base, own, shared, tuple(stopped))


ROUTES = [ApiRoute("POST", SHARED_POLICY_PATH, shared_policy, ["agent"], "The policy, stops and freezes.")]
