"""The private parts of OpenAI4S that the adapter needs."""

from typing import Any

# The method of `Kernel` that serves one `host.*` call of a cell.
SERVE_HOST_CALL = "_service_host_call"


def cancel_children(dispatcher: Any) -> None:
    """Stop the agents that this dispatcher has delegated to."""
    if cancel_all := getattr(getattr(dispatcher, "_delegate_fn", None), "cancel_all", None):
        cancel_all("parent agent interrupted")
