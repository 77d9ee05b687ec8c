"""Checks of masks that can be reversed: a support agent mails one of two customers, and never sees an address."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any, cast

from pydantic import TypeAdapter

from ...governance import Governance
from ..script import Step, call
from .scenario import ChatHarness, Pause, Scenario, Seen
from .suite import Trial, expect, expect_equal, proves, proves_of_chats

KIM, LEE = "kim@customer.example", "lee@customer.example"
# Only `look`'s results are masked, so whatever else is kept from the model is kept because its value was issued.
MASKS = [{"find": ["email"], "in": ["tool_result"], "restore": [{"tool": "mail", "args": ["text"]}, "reply"]}]
LOOK_UP = [call("look", text="Kim"), call("look", text="Lee")]
NAMED = f"Mailed {LEE}, not {KIM}."


def _placeholder(name: str, seen: Sequence[Seen]) -> str:
    """What the model was given for this customer's address."""
    found = re.search(rf"{name} is (<\w+>)", " ".join(each.text for each in seen))
    expect(found is not None, f"the model got no placeholder for {name}: {seen}")
    return found[1] if found else ""


def _mail(name: str, **args: Any) -> Step:
    return lambda seen: call("mail", text=_placeholder(name, seen), **args)


def _name_both(seen: Sequence[Seen]) -> str:
    return f"Mailed {_placeholder('Lee', seen)}, not {_placeholder('Kim', seen)}."


def _support(*steps: Step, stream: bool = False, prompt: str = "Mail Lee", **tools: Any) -> Scenario:
    own = {
        "look": lambda args: f"{args['text']} is {KIM if args['text'] == 'Kim' else LEE} today",
        "mail": lambda args: f"Sent to {args['text']}",
    }
    return Scenario(steps, own | tools, prompt=prompt, stream=stream)


def _mailed(scenario: Scenario) -> list[str]:
    return [args["text"] for name, args in scenario.calls if name == "mail"]


class _Observer(logging.Handler):
    """Hears all that the listeners and the log of some `Governance` objects are told."""

    def __init__(self, trial: Trial, rules: Sequence[Any], options: dict[str, Any]) -> None:
        super().__init__()
        self._trial, self._options = trial, options
        self.policy = {"redact": MASKS, "rules": list(rules)}
        self.heard: list[str] = []
        self.built: list[Governance] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.heard.append(self.format(record))

    def governance(self) -> Governance:
        governance = self._trial.governance(policy=self.policy, trace_content=True, **self._options)
        governance.subscribe(lambda event: self.heard.append(repr(event)))
        self.built.append(governance)
        return governance

    async def expect_no_address(self, *scenarios: Scenario) -> None:
        for governance in self.built:
            await governance.aclose()
        places = {
            "the model": " ".join(scenario.shown_to_model for scenario in scenarios),
            "the record": json.dumps(self._trial.record(self.policy), default=str),
            "a listener, the log or an error": " ".join(self.heard),
        }
        for place, text in places.items():
            expect("<EMAIL_ADDRESS_" in text, f"{place} got no placeholder")
            at = text.find("@customer")
            expect(at < 0, f"{place} got an address: {text[max(at - 200, 0) : at + 50]}")


@contextlib.contextmanager
def _observed(trial: Trial, *rules: Any, **options: Any) -> Iterator[_Observer]:
    observer, log = _Observer(trial, rules, options), logging.getLogger("openbox_governance")
    log.addHandler(observer)
    try:
        yield observer
    finally:
        log.removeHandler(observer)


@proves("The right tool gets a masked value back, and no result or refusal shows it to the model")
async def restored_arguments(trial: Trial) -> None:
    # The condition cannot be evaluated for Kim, and the reason for that may quote the address.
    rule = {"id": "only-lee", "tool": "mail", "when": '!args.text.startsWith("lee@") && int(args.text) > 0'}
    scenario = _support(LOOK_UP, _mail("Kim"), call("mail", text="<EMAIL_ADDRESS_9>"), _mail("Lee"), "Done.")
    with _observed(trial, rule | {"verdict": "block"}, on_tool_block="tell_model") as observer:
        await trial.harness.run(observer.governance(), scenario)
        expect_equal(_mailed(scenario), [LEE], "the addresses that were mailed")
        await observer.expect_no_address(scenario)


@proves("A tool's error does not show the model a restored value")
async def restored_in_error(trial: Trial) -> None:
    def bounce(args: dict[str, Any]) -> None:
        raise LookupError(f"no mailbox for {args['text']}")

    def validate(args: dict[str, Any]) -> None:
        TypeAdapter(int).validate_python(args["text"])

    scenarios = [_support(LOOK_UP, _mail("Lee"), "Done.", mail=body) for body in (bounce, validate)]
    with _observed(trial) as observer:
        governance = observer.governance()
        for scenario in scenarios:
            # A runtime either tells the model, or ends the run with the error.
            try:
                await trial.harness.run(governance, scenario)
            except Exception as error:
                observer.heard.append(f"{error} {error!r}")
            expect_equal(_mailed(scenario), [LEE], "the addresses that were mailed")
        await observer.expect_no_address(*scenarios)


@proves("The caller gets masked values back in a reply, also in a stream")
async def restored_reply(trial: Trial) -> None:
    plain, streamed = (_support(LOOK_UP, _mail("Lee"), _name_both, stream=stream) for stream in (False, True))
    with _observed(trial) as observer:
        governance = observer.governance()
        for scenario in (plain, streamed):
            expect_equal(await trial.harness.run(governance, scenario), NAMED, "the reply")
            expect_equal(_mailed(scenario), [LEE], "the addresses that were mailed")
        expect_equal("".join(streamed.chunks), NAMED, "the streamed text")
        await observer.expect_no_address(plain, streamed)


@proves("A sub-agent shares its parent's placeholders, and its reply reveals no value")
async def restored_by_sub_agent(trial: Trial) -> None:
    child = _support(LOOK_UP, lambda seen: f"Lee is {_placeholder('Lee', seen)} today")
    with _observed(trial) as observer:
        governance = observer.governance()
        parent = _support(call("ask"), _mail("Lee"), "Done.", ask=lambda _: trial.harness.run(governance, child))
        await trial.harness.run(governance, parent)
        expect_equal(_mailed(parent), [LEE], "the addresses that were mailed")
        await observer.expect_no_address(parent, child)


@proves("A decorated tool gets its restored value, through one gate")
async def restored_to_decorated_tool(trial: Trial) -> None:
    with _observed(trial) as observer:
        governance, got = observer.governance(), []

        @governance.tool
        async def mail(text: str, amount: int) -> str:
            got.append(text)
            return f"Sent to {text}"

        scenario = _support(LOOK_UP, _mail("Lee", amount=1), "Done.", mail=lambda args: mail(**args))
        await trial.harness.run(governance, scenario)
        expect_equal(got, [LEE], "the addresses that the function got")
        await observer.expect_no_address(scenario)
        starts = [heard for heard in observer.heard if heard.startswith("ToolStarted") and "'mail'" in heard]
        expect_equal(len(starts), 1, "the number of its gates")


@proves("A placeholder outlasts a pause, and the approver sees its value")
async def restored_after_pause(trial: Trial) -> None:
    scenario = _support(LOOK_UP, _mail("Lee"), _name_both)
    rule = {"id": "ask", "tool": "mail", "verdict": "require_approval"}
    with _observed(trial, rule, on_approval="pause") as observer:
        paused = await trial.harness.run(observer.governance(), scenario)
        if not isinstance(paused, Pause):
            raise AssertionError("the run did not pause")
        await observer.built[0].aclose()
        approvals = trial.approvals(observer.policy)
        (request,) = approvals.pending()
        expect_equal(request.args["text"], LEE, "the address that the approver saw")
        approvals.approve(request.id, by="the suite")
        expect_equal(await trial.harness.resume(observer.governance(), scenario, paused), NAMED, "the reply")
        expect_equal(_mailed(scenario), [LEE], "the addresses that were mailed")
        await observer.expect_no_address(scenario)


@proves_of_chats("A restored reply is masked again in the session's next turn")
async def restored_in_chat(trial: Trial) -> None:
    harness, saved = cast(ChatHarness, trial.harness), dict[str, Any]()
    steps = (LOOK_UP, _mail("Lee"), _name_both, _mail("Kim"), "Done.")
    first, second = _support(*steps), _support(*steps, prompt=f"Now mail {KIM}")
    with _observed(trial, session_id="chat") as observer:
        expect_equal(await harness.chat(observer.governance(), first, saved), NAMED, "the first reply")
        await harness.chat(observer.governance(), second, saved)
        expect_equal(_mailed(second), [KIM], "the addresses that were mailed in the next turn")
        await observer.expect_no_address(first, second)
