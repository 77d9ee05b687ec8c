"""Hooks on urllib3, through which `requests` sends."""

from collections.abc import Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ...protocol.urls import plain_host
from ...run.context import Binding
from ...run.operation import Operation, activities_for
from ..patches import Function, Patches
from .request import Destination, answered, request

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool

_attempt: ContextVar[Operation | None] = ContextVar("openbox_urllib3_attempt", default=None)


def install(patches: Patches, module: ModuleType) -> None:
    patches.wrap(module.HTTPConnectionPool, "urlopen", _judging)
    patches.wrap(module.HTTPConnectionPool, "_make_request", _ending)


def _judging(original: Function) -> Function:
    """The gate is here because `urlopen` opens a proxy's tunnel before it makes the request."""

    def urlopen(
        self: "HTTPConnectionPool",
        method: str,
        url: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        *args: Any,
        **kw: Any,
    ) -> Any:
        if not (activities := activities_for("http")):
            return original(self, method, url, body, headers, *args, **kw)
        # A pool that tunnels has the real target as its host. One that forwards has the proxy.
        forwards = self.proxy is not None and plain_host(self.proxy.host or "") == plain_host(self.host)
        destination = Destination(self.scheme, self.host, self.port, forwards)
        sent = (self.headers if headers is None else headers).items()
        with request(activities, method, destination, url, sent) as operation, Binding(_attempt, operation):
            return original(self, method, url, body, headers, *args, **kw)

    return urlopen


def _ending(original: Function) -> Function:
    """`urlopen` calls itself to redirect or retry. The operation is closed first, so that call is judged too."""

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
