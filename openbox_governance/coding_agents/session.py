"""One hook event of a session: get its verdict, wait for a person if it needs one, and answer."""

import hashlib
import json
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from openbox_core.errors import OpenBoxError

from ..protocol.detached import (
    EXITED,
    IN_SUB_AGENT,
    POLL_SECONDS,
    TURN_ENDED,
    DetachedRun,
    changed_content,
    real_paths,
    work_in,
)
from ..protocol.events import GovernanceEvent
from ..protocol.factories import RunIdentity
from ..protocol.polls import ApprovalStatus
from ..protocol.values import JsonObject, Unjudgeable
from ..protocol.verdicts import Unanswered, Verdict, VerdictKind
from .formats import FORMATS, Answer, HookEvent, Unreadable, refusal
from .work import work_of

_PLAIN_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_TOO_OLD = "the policy server does not know coding agents' hooks. Run this version of `openbox-governance serve` there"
_CHANGES_WORK = "The policy masks or restores a value in its command, path or URL, so it would not do what was judged."
_SUBJECTS = {"prompt": "this prompt", "call": "this call", "result": "this result", "failure": "this result"}


class Backend(Protocol):
    """Where verdicts come from."""

    def evaluate(self, event: GovernanceEvent) -> Verdict: ...

    def poll(self, run_id: str, approval_id: str) -> ApprovalStatus | None: ...


@dataclass(frozen=True, slots=True)
class Settings:
    # How long an approval is waited for.
    wait_seconds: float = 50
    context: Mapping[str, str] = field(default_factory=dict)
    # An approval may become the agent's own prompt.
    may_ask_user: bool = False
    # The agent's files are on this machine, so links and globs can be followed.
    sees_files: bool = True


def answer(format_name: str, data: bytes, backend: Backend, settings: Settings | None = None) -> Answer:
    """The answer to one hook event. It blocks while an approval waits. Any fault is a refusal, so it never raises."""
    try:
        event = FORMATS[format_name].read(data)
        if event.stage == "other":
            return Answer()
        return _Exchange(format_name, event, backend, settings or Settings()).answer()
    except Exception as fault:
        return refusal(format_name, data, explain(fault))


def explain(fault: BaseException) -> str:
    """An unknown error's text may quote a result that must not reach the model, so only its type is told."""
    is_ours = isinstance(fault, OpenBoxError | Unanswered | Unreadable | Unjudgeable | OSError)
    return str(fault) if is_ours else f"the hook failed with {type(fault).__name__}"


class _Exchange:
    def __init__(self, format_name: str, event: HookEvent, backend: Backend, settings: Settings) -> None:
        self._format, self._event, self._backend, self._settings = FORMATS[format_name], event, backend, settings
        self._deadline = time.monotonic() + settings.wait_seconds
        if not (session_id := event.text("session_id")):
            raise Unreadable(f'the {event.name} event has an empty "session_id"')
        run_id = _as_id(session_id)
        identity = RunIdentity(run_id, run_id, format_name, "hooks", run_id)
        self._run = DetachedRun(identity, {**settings.context, "session_id": run_id})

    def answer(self) -> Answer:
        event = self._event
        if event.stage in ("turn_end", "exit"):
            self._backend.evaluate(self._run.note(EXITED if event.stage == "exit" else TURN_ENDED, {}))
            return Answer()
        if event.stage == "prompt":
            verdict = self._settled(self._run.prompt(event.text("prompt")))
            if verdict.kind != "allow":
                return self._refuse(verdict)
            return Answer({"systemMessage": f"OpenBox: {warning}"} if (warning := verdict.additions.warning) else {})
        return self._call() if event.stage == "call" else self._result()

    def _call(self) -> Answer:
        event, agent = self._event, self._format
        activity_id = self._own_id() or f"{self._id_prefix()}{time.time_ns():x}{os.urandom(4).hex()}"
        can_ask = self._settings.may_ask_user and agent.asks_user(event)
        about = (activity_id, event.text("tool_name"), event.args, self._work(event.args))
        call = self._run.call(*about, can_mask=agent.can_change_args, can_ask=can_ask)
        verdict = self._settled(call)
        args = changed_content(call, verdict)
        if verdict.kind == "allow" and args is not None and self._work(args) != work_in(call):
            verdict = Verdict("block", _CHANGES_WORK, "redact")
        if verdict.kind == "allow":
            question = f"OpenBox asks{_by(verdict)}: {verdict.reason}" if verdict.additions.ask_user else None
            if question and (paths := real_paths(event.args, work_in(call))):
                question += f" Real paths: {', '.join(map(json.dumps, paths))}."
            return agent.go_ahead(event, args, question)
        error_type = {"halt": "Halted", "require_approval": "WaitTimedOut"}.get(verdict.kind, "Blocked")
        self._tell(self._run.not_run(call, error_type, verdict.reason))
        return self._refuse(verdict)

    def _result(self) -> Answer:
        event, output = self._event, self._event.output
        has_failed = event.stage == "failure" or (event.name == "AfterTool" and _has_error(output))
        took = event.fields.get("duration_ms")
        about = (self._own_id() or self._id_prefix(), event.text("tool_name"), event.args, output)
        result = self._run.result(*about, has_failed=has_failed, seconds=took / 1000 if type(took) is int else 0)
        result.additions.call_id = None if self._own_id() else result.activity_id
        result.additions.cannot = "withhold" if event.stage == "failure" else None
        if (verdict := self._settled(result)).kind != "allow":
            return self._refuse(verdict)
        if why := verdict.additions.unscreened:
            return Answer({"systemMessage": f"OpenBox could not screen the output of a failed call. {why}"})
        masked = changed_content(result, verdict)
        return Answer() if masked is None else self._format.replace_result(event, masked)

    def _settled(self, event: GovernanceEvent) -> Verdict:
        """The verdict once people have had their say. It is still `require_approval` if the time ran out."""
        verdict = self._evaluate(event)
        while verdict.kind == "require_approval":
            request_id = str(verdict.additions.approval_id)
            status = self._await(request_id)
            if status.asked_again is not None:
                verdict = replace(status.asked_again, redacted=verdict.redacted)
            elif status.state == "pending":
                if event.kind != "tool":  # only a call can be tried again
                    self._tell(self._run.note("withdrawn", {"activity_id": event.activity_id}))
                break
            elif status.state != "approved":
                kind: VerdictKind = "halt" if status.state == "halted" else "block"
                why = status.reason if kind == "halt" else f"Request {request_id} was {status.state}. {status.reason}"
                return Verdict(kind, why.strip(), status.rule_id or verdict.rule_id)
            elif status.gate_again:
                verdict = self._evaluate(self._resumed(event, request_id))
            else:
                return replace(verdict, kind="allow")
        return verdict

    def _resumed(self, call: GovernanceEvent, request_id: str) -> GovernanceEvent:
        """Its work is read again, because a link may have been changed during the wait."""
        work = self._work(self._event.args) or None
        return replace(call, additions=replace(call.additions, resumes=request_id, work=work))

    def _await(self, request_id: str) -> ApprovalStatus:
        while True:
            try:
                status = self._backend.poll(self._run.identity.run_id, request_id) or ApprovalStatus("pending")
            except (OpenBoxError, Unanswered):  # a failed poll is never a yes, and the next may get through
                status = ApprovalStatus("pending")
            left = self._deadline - time.monotonic()
            if status.state != "pending" or status.asked_again is not None or left <= 0:
                return status
            time.sleep(min(left, POLL_SECONDS))

    def _evaluate(self, event: GovernanceEvent) -> Verdict:
        verdict = self._backend.evaluate(event)
        if verdict.kind not in ("block", "halt") and not verdict.additions.detached:
            raise Unanswered(_TOO_OLD)
        return verdict

    def _tell(self, event: GovernanceEvent) -> None:
        """The refusal stands whether or not this arrives. If it does not, the end of the turn closes the row."""
        try:
            self._backend.evaluate(event)
        except (OpenBoxError, Unanswered):
            return

    def _refuse(self, verdict: Verdict) -> Answer:
        subject, reason = _SUBJECTS[self._event.stage], verdict.reason or "No reason was given."
        if verdict.kind == "halt":
            why = f"OpenBox halted this session{_by(verdict)}: {reason} Start a new session to go on."
        elif verdict.kind != "require_approval":
            why = f"OpenBox blocked {subject}{_by(verdict)}: {reason}"
        else:
            why = f"OpenBox needs an approval for {subject}{_by(verdict)}, and none came in time: {reason}"
            if self._event.stage == "call":
                request_id = verdict.additions.approval_id
                why += f" Request {request_id} still waits. Once it is approved, make exactly the same call again."
        return self._format.refuse(self._event, why, halts=verdict.kind == "halt")

    def _work(self, args: JsonObject) -> list[JsonObject]:
        event = self._event
        return work_of(event.text("tool_name"), args, event.text("cwd"), sees_files=self._settings.sees_files)

    def _own_id(self) -> str | None:
        given = self._event.fields.get("tool_use_id")
        if not (isinstance(given, str) and given):
            return None
        return (IN_SUB_AGENT if self._format.is_from_sub_agent(self._event) else "") + _as_id(given)

    def _id_prefix(self) -> str:
        """Gemini CLI gives its calls no ids, so a result is paired with a call of the same tool and the same work."""
        args = self._event.args
        # Ids are neither masked nor erased, so this is too short to confirm a guess at the arguments.
        return _digest([self._event.text("tool_name"), args.get("command"), args.get("file_path")])[:3] + "-"


def _by(verdict: Verdict) -> str:
    return f' (rule "{verdict.rule_id}")' if verdict.rule_id else ""


def _has_error(output: object) -> bool:
    return isinstance(output, dict) and bool(output.get("error"))


def _as_id(text: str) -> str:
    return text if _PLAIN_ID.fullmatch(text) else _digest(text)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
