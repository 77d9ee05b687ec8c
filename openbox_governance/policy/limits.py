"""A rule's `limit`: what a call adds to an account, and whether that passes the maximum."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from decimal import Context, Decimal

from .conditions import Bindings, Condition, Undecidable, kind_of
from .decisions import Charge, Facts
from .scalars import LARGEST

# The thread's own decimal context belongs to the application, which may have lowered its precision.
_EXACT = Context(prec=60)
# Finer than any currency, and coarse enough to drop the noise of 0.1 * 3.
_GRAIN = Decimal("1e-12")
_ONE = Decimal(1)


@dataclass(frozen=True, slots=True)
class Limit:
    """A cap of `max` on the total of `sum`, kept apart for each value of `per`, over `window` seconds."""

    sum: Condition | None
    per: Condition | None
    window: float | None
    max: Decimal

    def charge(self, rule_id: str, bindings: Bindings, times: int | None = 1) -> Charge:
        if times is None:
            raise Undecidable("its limit cannot count how often this happens")
        per = None if self.per is None else _account(self.per.value(bindings))
        amount = _ONE if self.sum is None else _amount(self.sum.value(bindings))
        return Charge(rule_id, per, _EXACT.multiply(amount, times))

    def is_passed_by(self, charge: Charge, facts: Facts) -> bool:
        return _EXACT.add(facts.spent(charge.rule_id, charge.per, self.window), charge.amount) > self.max


@dataclass(frozen=True, slots=True)
class WithCharges:
    """The facts as they will be once the earlier parts of the same work have been charged."""

    facts: Facts
    totals: dict[tuple[str, str | None], Decimal] = field(default_factory=dict)

    def add(self, charges: Iterable[Charge]) -> None:
        for charge in charges:
            account = charge.rule_id, charge.per
            self.totals[account] = _EXACT.add(self.totals.get(account, 0), charge.amount)

    def used(self) -> Collection[str]:
        return self.facts.used()

    def stands(self, text: str, layer: str = "") -> bool:
        return self.facts.stands(text, layer)

    def spent(self, rule_id: str, per: str | None, window_seconds: float | None) -> Decimal:
        return _EXACT.add(self.facts.spent(rule_id, per, window_seconds), self.totals.get((rule_id, per), 0))


def _amount(value: object) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, int | float) or value != value:
        raise Undecidable(f'the "sum" of its limit is {kind_of(value)}, not an amount')
    amount = Decimal(repr(value))
    if not 0 <= amount <= LARGEST:
        raise Undecidable(f'the "sum" of its limit is {"negative" if amount < 0 else "over 1e24"}')
    return amount if isinstance(value, int) else _EXACT.normalize(_EXACT.quantize(amount, _GRAIN))


def _account(value: object) -> str:
    """42, 42.0 and "42" are one account, or a model could open a fresh one by changing the type."""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise Undecidable(f'the "per" of its limit is {kind_of(value)}, and must be text or a whole number')
    if not (account := str(value).strip()):
        raise Undecidable('the "per" of its limit is empty')
    return account
