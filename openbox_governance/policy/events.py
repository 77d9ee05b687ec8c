"""The events that rules can judge, and what a condition sees of each."""

FIELDS = {
    "run": ("tool_calls", "model_calls", "tokens", "cost_usd", "unpriced_calls", "seconds", "depth"),
    "http": ("method", "url", "host", "path"),
    "db": ("system", "operation", "statement"),
    "file": ("operation", "path"),
    "process": ("program", "args"),
}
"""The variables whose fields are fixed, so that a misspelt one can be caught at load."""

NAMES = frozenset({"agent", "tool", "model"})
"""The variables that are always text."""

OPERATIONS = ("http", "db", "file", "process")

_ALWAYS = frozenset({"agent", "context", "prompt", "run"})
VARIABLES = {
    "tool": _ALWAYS | {"tool", "args"},
    "prompt": _ALWAYS,  # It is judged as soon as it arrives, before any model is chosen.
    "model": _ALWAYS | {"model"},
    "tool_result": _ALWAYS | {"tool", "args", "result"},
    "reply": _ALWAYS | {"model", "reply"},
    **{kind: _ALWAYS | {"tool", kind} for kind in OPERATIONS},
}

STARTS = frozenset({"run", "prompt", "model", "tool", *OPERATIONS})
"""The events that come before work. "run" is a run opening, which no rule can name."""
