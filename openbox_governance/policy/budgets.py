"""What every run must meet whatever the rules say: `require_context` and `budgets`, with the `prices` for its cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from .decisions import Action, Decision
from .document import Node
from .errors import quote
from .scalars import number

BUDGETS = ("tokens", "tool_calls", "model_calls", "cost_usd", "seconds", "depth")
PRICE_KEYS = ("input", "output", "cached_input")
CONTEXT_ID = "require_context"
UNPRICED = 'a model call\'s cost is unknown. Add the model to "prices", and check that its provider reports tokens'
UNCOUNTED = "a model call did not report all its tokens. Have the provider report usage, and read streams to their end"
NO_USAGE = f"The run's tokens and cost are unknown, so a budget or rule on them cannot count, because {UNCOUNTED}."
# A key in an action's values, true if `run.tokens` leaves a model call out. Conditions cannot read it.
TOKENS_UNKNOWN = "tokens_unknown"

_COUNTED_AT = {"tool_calls": "tool", "model_calls": "model"}
_FRACTIONAL = ("cost_usd", "seconds")


@dataclass(frozen=True, slots=True)
class Bounds:
    """The context keys that a run must have, and its budgets by name."""

    context: tuple[str, ...]
    budgets: Mapping[str, float]

    def refusal(self, action: Action) -> Decision | None:
        usage = action.values.get("run") or {}
        for name, most in self.budgets.items():
            used = usage.get(name, 0)
            if name in _COUNTED_AT:
                if action.event != _COUNTED_AT[name]:
                    continue
                used += 1
            # Rounded, because three calls at 0.1 must not pass a budget of 0.3.
            if used > most and round(used, 9) > most:
                return Decision("halt", f"budgets.{name}", f"The run is over its budget for {name}, of {most:.15g}.")
        if "cost_usd" in self.budgets and usage.get("unpriced_calls"):
            # A token budget that is being counted still bounds what the run can spend.
            uncounted = action.values.get(TOKENS_UNKNOWN)
            if uncounted or "tokens" not in self.budgets or not usage.get("tokens"):
                cause = UNCOUNTED if uncounted else UNPRICED
                return Decision("halt", "budgets.cost_usd", f"The cost budget cannot be kept, because {cause}.")
        context = action.values.get("context") or {}
        for key in self.context:
            if _is_empty(context.get(key)):
                reason = f"The policy requires {quote(key)} in the context. Bind it with governance.context(...)."
                return Decision("block", CONTEXT_ID, reason)
        return None

    def warning(self, usage: Mapping[str, object]) -> str | None:
        if usage["unpriced_calls"] and self.budgets.keys() >= {"cost_usd", "tokens"}:
            return f"Only the token budget bounds this run's cost, because {UNPRICED}."
        return None


def is_budget(rule_id: str | None) -> bool:
    """Whether a verdict with this rule's id came from a budget, of the base or of an agent's own file."""
    return rule_id is not None and rule_id.rpartition("/")[2].startswith("budgets.")


def read_bounds(context: Node | None, budgets: Node | None) -> Bounds:
    keys = []
    for item in context.one_or_more(f'"{CONTEXT_ID}"') if context and context.value != [] else ():
        keys.append(item.text(f'an item of "{CONTEXT_ID}"'))
        if "," in keys[-1]:
            raise item.place.error(f'"{CONTEXT_ID}" holds a comma. Write several keys as a list: [a, b].')
    given = budgets.fields('"budgets"', BUDGETS) if budgets else {}
    most = {
        name: float(number(given[name], f'the budget "{name}"', whole=name not in _FRACTIONAL))
        for name in BUDGETS
        if name in given
    }
    return Bounds(tuple(keys), most)


def _is_empty(value: object) -> bool:
    return value is None or value in ([], {}) or (isinstance(value, str) and not value.strip())


@dataclass(frozen=True, slots=True)
class Prices:
    """The `prices:` table, for runtimes that report tokens but no cost."""

    # USD for a million input, output and cached input tokens, the most specific name first.
    table: dict[str, tuple[float, float, float]]

    def cost(self, model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        """`cached_tokens` are among the `input_tokens`."""
        matching = (price for name, price in self.table.items() if fnmatchcase(model, name))
        price = self.table.get(model) or next(matching, None)
        if price is None:
            return None
        cached = min(cached_tokens, input_tokens)
        return (price[0] * (input_tokens - cached) + price[1] * output_tokens + price[2] * cached) / 1e6


def read_prices(node: Node | None) -> Prices:
    table = {}
    for model, (_, entry) in node.entries('"prices"').items() if node else ():
        what = f"the price of {quote(model)}"
        fields = entry.fields(what, PRICE_KEYS)
        entry.require(what, input="2.5", output="10")
        price = {key: float(number(value, f'"{key}" of {what}')) for key, value in fields.items()}
        table[model] = (price["input"], price["output"], price.get("cached_input", price["input"]))
    # Among globs of one length the dearest wins, so that the order of the file never matters.
    ranked = sorted(table.items(), key=lambda item: (len(item[0].replace("*", "")), sum(item[1][:2]), item[0]))
    return Prices(dict(reversed(ranked)))
