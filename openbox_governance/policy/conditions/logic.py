"""The parts of a condition that decide what else is evaluated: `&&`, `||`, `? :` and the loops."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from .bindings import Bindings
from .values import WRONG_TYPE, EvaluationError, members

Program = Callable[[Bindings], object]
"""An expression that is ready to run. It gives a value, or raises `EvaluationError`."""


def chain(parts: Sequence[Program], decisive: bool) -> Program:
    """`||` if true is decisive, and `&&` if false is."""
    return lambda bindings: _settle(parts, bindings, decisive)


def _settle(parts: Iterable[Program], bindings: Bindings, decisive: bool) -> bool:
    """One decisive part settles the answer, even if another part, before it or after it, fails."""
    failure = None
    for part in parts:
        try:
            answer = part(bindings)
        except EvaluationError as error:
            failure = failure or (type(error), str(error))
            continue
        if type(answer) is not bool:
            failure = failure or (EvaluationError, WRONG_TYPE)
        elif answer == decisive:
            return decisive
    if failure:
        # A new error, because keeping the old one would tie this frame and the user's values into a cycle.
        raise failure[0](failure[1])
    return not decisive


def choice(test: Program, then: Program, otherwise: Program) -> Program:
    return lambda bindings: then(bindings) if _truth(test(bindings)) else otherwise(bindings)


def loop(macro: str, collection: Program, slot: int, steps: int, body: Sequence[Program]) -> Program:
    """A macro such as `all`. Its body finds the current item in `slot`, and takes `steps` for each item."""
    first, last = body[0], body[-1]

    def rounds(bindings: Bindings) -> Iterator[object]:
        whole = collection(bindings)
        if type(whole) is dict:
            bindings.meter.spend(len(whole))
        for item in members(whole):
            bindings.meter.spend(steps)
            bindings.known[slot] = item
            yield item

    match macro:
        case "all" | "exists":
            return lambda bindings: _settle((first for _ in rounds(bindings)), bindings, macro == "exists")
        case "exists_one":
            return lambda bindings: sum(_truth(first(bindings)) for _ in rounds(bindings)) == 1
        case "filter":
            return lambda bindings: [item for item in rounds(bindings) if _truth(first(bindings))]
    return lambda bindings: [last(bindings) for _ in rounds(bindings) if len(body) == 1 or _truth(first(bindings))]


def _truth(value: object) -> bool:
    if type(value) is not bool:
        raise EvaluationError(WRONG_TYPE)
    return value
