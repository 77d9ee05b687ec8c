"""The `prices:` table, for runtimes that report tokens but no cost."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from .document import Node
from .errors import quote
from .scalars import number

PRICE_KEYS = ("input", "output")


@dataclass(frozen=True, slots=True)
class Prices:
    # USD for a million input and output tokens, the most specific name first.
    table: dict[str, tuple[float, float]]

    def cost(self, model: str, input_tokens: int, output_tokens: int) -> float | None:
        matching = (price for name, price in self.table.items() if fnmatchcase(model, name))
        price = self.table.get(model) or next(matching, None)
        return None if price is None else (price[0] * input_tokens + price[1] * output_tokens) / 1e6


def read_prices(node: Node | None) -> Prices:
    table = {}
    for model, (_, entry) in node.entries('"prices"').items() if node else ():
        what = f"the price of {quote(model)}"
        fields = entry.fields(what, PRICE_KEYS)
        entry.require(what, input="2.5", output="10")
        given, made = (float(number(fields[key], f'"{key}" of {what}')) for key in PRICE_KEYS)
        table[model] = (given, made)
    # Among globs of one length the dearest wins, so that the order of the file never matters.
    ranked = sorted(table.items(), key=lambda item: (len(item[0].replace("*", "")), sum(item[1]), item[0]))
    return Prices(dict(reversed(ranked)))
