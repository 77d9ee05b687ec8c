"""The reference model's reversible masks, as docs/guide/reversible-masks.md describes them."""

from dataclasses import dataclass, field

from tests.model.values import ADDRESSES, LEE, MASK_IN_NOTE, TO_LEE

ARGUMENTS = ("to", "note")


def placeholder(number):
    return f"<EMAIL_ADDRESS_{number}>"


def is_placeholder(text):
    """Whole, cut short or quoted."""
    return text.startswith("<")


def holds(condition, value):
    return {TO_LEE: value[0] == LEE, MASK_IN_NOTE: is_placeholder(value[1]) and value[1].endswith(">")}[condition]


@dataclass(eq=False)
class Vault:
    """The placeholders of a session, or of one run that has none."""

    values: dict[str, str] = field(default_factory=dict)
    issuers: dict[str, object] = field(default_factory=dict)  # the run in which each was issued
    last_end: int = 0
    expired: set[str] = field(default_factory=set)

    def masked(self, text, run, own=()):
        """What the model reads. A placeholder from outside is quoted, unless it is one of the call's `own`."""
        if text in ADDRESSES:
            if text not in self.values.values():
                name = placeholder(len(self.values) + 1)
                self.values[name], self.issuers[name] = text, run
            return next(name for name, value in self.values.items() if value == text)
        return f"<quoted {text[1:]}" if is_placeholder(text) and text not in own else text

    def restored(self, written, restores):
        """None if a restored argument holds a placeholder that stands for nothing."""
        value = tuple(
            self.values.get(text) if name in restores and is_placeholder(text) else text
            for name, text in zip(ARGUMENTS, written, strict=True)
        )
        return None if None in value else value


def cases_of_a_bad_placeholder(model, run, written):
    """Each but the first is one that a product with the fault would have restored."""
    yield "a bad placeholder"
    name, mine = written[0], run.top.start
    if "to" not in model.policy.restores or not is_placeholder(name) or name in run.vault.values:
        return
    if name + ">" in run.vault.values:
        yield "a placeholder that was cut short"
    if name.replace("quoted ", "") in run.vault.values:
        yield "a quoted placeholder"
    if name in run.vault.expired:
        yield "an expired placeholder"
    for other in model.runs.values():
        theirs = other.top.start
        if name in other.vault.values and other.state == "going" and theirs.agent == mine.agent:
            yield "another session's placeholder" if mine.session and theirs.session else "another run's placeholder"


def cases_of_a_send(model, call, value, votes):
    """`value` is what the tool gets."""
    run = model.runs[call.run]
    if value[1] in run.vault.values:
        yield "a placeholder was left in another argument"
    if (issuer := run.vault.issuers.get(call.value[0])) is None or value[0] == call.value[0]:
        return
    if value[0] != run.vault.values[call.value[0]]:
        yield "ran an edit of a restored call"
        return
    yield "restored" + " after a pause" * bool(votes and run.start.can_pause)
    if votes and not run.start.can_pause:
        yield "restored after a wait"
    if issuer.start.prompt == value[0]:
        yield "restored from a prompt"
    if issuer is not run:
        yield "restored from an earlier turn" if issuer.top is not run.top else "restored across a sub-agent"
