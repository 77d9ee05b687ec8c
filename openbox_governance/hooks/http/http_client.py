"""Hooks on http.client, which urllib uses. A request takes several calls, so its connection keeps its operation."""

from types import ModuleType
from typing import Any

from ...blocking import block_on
from ...run.operation import activities_for
from ..patches import Function, Patches
from .request import Destination, answered, request
from .sockets import accounted_for

_OPERATION = "_openbox_operation"


def install(patches: Patches, module: ModuleType) -> None:
    for name, wrapper in (("putrequest", _begin), ("send", _send), ("getresponse", _finish), ("close", _abandon)):
        patches.wrap(module.HTTPConnection, name, wrapper)


def _begin(original: Function) -> Function:
    def putrequest(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        if not (activities := activities_for("http")):
            return original(self, method, url, *args, **kwargs)
        scheme = "https" if self.default_port == 443 else "http"
        if self._tunnel_host:
            destination = Destination(scheme, self._tunnel_host, self._tunnel_port)
        else:
            destination = Destination(scheme, self.host, self.port, forwards=True)
        operation = block_on(request(activities, method, destination, url).open())
        try:
            original(self, method, url, *args, **kwargs)
        except BaseException as error:
            operation.close(error)
            raise
        setattr(self, _OPERATION, operation)
        return None

    return putrequest


def _send(original: Function) -> Function:
    def send(self: object, data: object) -> object:
        if (operation := vars(self).pop(_OPERATION, None)) is None:
            return original(self, data)
        try:
            with accounted_for():
                original(self, data)
        except BaseException as error:
            operation.close(error)
            raise
        setattr(self, _OPERATION, operation)
        return None

    return send


def _finish(original: Function) -> Function:
    def getresponse(self: object) -> object:
        if (operation := vars(self).pop(_OPERATION, None)) is None:
            return original(self)
        try:
            response = original(self)
        except BaseException as error:
            operation.close(error)
            raise
        answered(operation, response.status, response.getheaders())
        operation.close()
        return response

    return getresponse


def _abandon(original: Function) -> Function:
    def close(self: object) -> object:
        if (operation := vars(self).pop(_OPERATION, None)) is not None:
            operation.close(ConnectionAbortedError())
        return original(self)

    return close
