"""The `prices:` table, for runtimes that report tokens but no cost."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from .document import Node
from .errors import quote
from .scalars import number

PRICE_KEYS = ("input", "output", "cached_input")


@dataclass(frozen=True, slots=True)
class Prices:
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
