"""urllib3, which carries requests."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any

from ...protocol.urls import plain_host
from ...run.context import Binding
from ...run.operation import Operation, activities_for
from ..patches import Patches
from .request import Peer, answered, request

_attempt: ContextVar[Operation | None] = ContextVar("openbox_urllib3_attempt", default=None)


def install(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.HTTPConnectionPool, "urlopen", _judging)
    patches.wrap(module.HTTPConnectionPool, "_make_request", _ending)


def _judging(original: Any) -> Any:
    """The gate is here because `urlopen` opens a proxy's tunnel before it makes the request."""

    def urlopen(self: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **kw: Any) -> Any:
        if not (activities := activities_for("http")):
            return original(self, method, url, body, headers, *args, **kw)
        # A pool that tunnels has the real target as its host. One that forwards has the proxy.
        forwards = self.proxy is not None and plain_host(self.proxy.host) == plain_host(self.host)
        peer = Peer(self.scheme, self.host, self.port, forwards)
        sent = (self.headers if headers is None else headers).items()
        with request(activities, method, peer, url, sent) as operation, Binding(_attempt, operation):
            return original(self, method, url, body, headers, *args, **kw)

    return urlopen


def _ending(original: Any) -> Any:
    """`urlopen` calls itself to redirect or retry. Ending the operation first has that call judged afresh."""

    def make_request(*args: Any, **kwargs: Any) -> Any:
        if (operation := _attempt.get()) is None:
            return original(*args, **kwargs)
        try:
            response = original(*args, **kwargs)
        except BaseException as error:
            operation.close(error)
            raise
        answered(operation, response.status, response.headers.items())
        operation.close()
        return response

    return make_request
