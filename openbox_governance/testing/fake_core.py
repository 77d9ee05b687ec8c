"""A policy server for tests, which answers by rule and keeps what it was sent."""

import asyncio
import json
import secrets
from collections.abc import Callable
from typing import Any, Self, Unpack

from .closure import Arrival, faults
from .events import EventFilter, FilterKeywords, RawEvent
from .loopback import HttpReply, HttpRequest, LoopbackServer, Silence, error
from .memory import ServerState
from .rules import ReplyRule, ScriptedApproval

EVALUATE = "POST /api/v1/governance/evaluate"
POLL = "POST /api/v1/governance/approval"
VALIDATE = "GET /api/v1/auth/validate"

VALID_KEY = {
    "valid": True,
    "active": True,
    "agent_id": "fake-agent",
    "agent_name": "Fake agent",
    "environment": "test",
    "message": "The key is valid.",
}


class FakeCore:
    """Speaks the v1 protocol on a loopback port, from construction until `close()`.

    It allows whatever no rule matches, and the latest matching rule wins. As on a real server, a repeated
    event gets its stored verdict, and a run that has ended or was halted gets `halt`. Only delays and
    faults (`down`, `reset`, `hang`, an error status) still apply to those. `latency` delays every event.
    """

    def __init__(self, *, latency: float = 0.0) -> None:
        self.latency = latency
        self.api_key = f"obx_test_{secrets.token_hex(16)}"
        self.requests: list[HttpRequest] = []
        self.polls: list[RawEvent] = []
        self._arrivals: list[Arrival] = []
        self._rules: dict[str, list[ReplyRule]] = {EVALUATE: [], POLL: [], VALIDATE: []}
        self._memory = ServerState()
        self._errors: list[Exception] = []
        self._server = LoopbackServer(self._handle)
        self.url = self._server.url

    @property
    def options(self) -> dict[str, Any]:
        """For `Governance(**core.options)`."""
        return {"api_url": self.url, "api_key": self.api_key, "approval_poll_interval_seconds": 0.01}

    @property
    def events(self) -> list[RawEvent]:
        """Every event so far, in order of arrival, however it was answered. Retries are included."""
        return [arrival.event for arrival in self._arrivals]

    def on(self, *, times: int | None = None, **filters: Unpack[FilterKeywords]) -> ReplyRule:
        """Add a rule for the events that meet every filter, or for the first `times` of them.

        `tool="name"` and `model=True` mean the start, unless `event` or `hook` is given too. Without `event`
        they do not match the late copy by which a start that got no verdict is recorded afterwards. Hook events
        match `hook="http_request"` or `hook=True`, at both stages, and no other `tool`, `model` or `event`
        filter. `where` is a function of the event. With no filter, every event matches.
        """
        return self._add(EVALUATE, ReplyRule(EventFilter(**filters), times))

    def on_poll(self, *, times: int | None = None, where: Callable[[RawEvent], object] | None = None) -> ReplyRule:
        """Add a rule for approval polls. A poll that it answers does not count towards `on_poll=`."""
        return self._add(POLL, ReplyRule(EventFilter(where=where), times))

    def on_validate(self, *, times: int | None = None) -> ReplyRule:
        """Add a rule for the route that validates the key."""
        return self._add(VALIDATE, ReplyRule(EventFilter(), times))

    def find(self, **filters: Unpack[FilterKeywords]) -> list[RawEvent]:
        """The events that `on` would match with the same filters."""
        return list(filter(EventFilter(**filters).matches, self.events))

    def assert_closed(self) -> None:
        """Assert that each activity closed once, after its start and before its run's one terminal event.

        Sending an event again is no fault if the earlier attempt got an error or no reply.
        """
        if found := faults(list(self._arrivals)):
            raise AssertionError("\n  ".join(["The record is not whole:", *found]))

    def close(self) -> None:
        """Stop serving. If one of the test's own functions raised in a rule, raise that now."""
        self._server.close()
        errors, self._errors = self._errors, []
        if errors:
            raise AssertionError(f"A rule of the fake core raised {errors[0]!r}.") from errors[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _add(self, route: str, rule: ReplyRule) -> ReplyRule:
        self._rules[route].append(rule)
        return rule

    async def _handle(self, request: HttpRequest, connected: Callable[[], bool]) -> bytes | Silence:
        self.requests.append(request)
        route = f"{request.method} {request.path}"
        if route not in self._rules:
            return error(404, f"There is no route {route}.").encode()
        body = {} if route == VALIDATE else _json_object(request.body)
        if body is None:
            return error(400, "The body must be a JSON object.").encode()
        arrival = Arrival(body)
        if route == EVALUATE:
            self._arrivals.append(arrival)
        elif route == POLL:
            self.polls.append(body)
        if request.headers.get("authorization") != f"Bearer {self.api_key}":
            return error(401, "The API key is not valid.").encode()
        try:
            outcome = await self._answer(route, body)
            if isinstance(outcome, Silence):
                return outcome
            encoded = outcome.encode()
        except Exception as cause:  # Kept for `close`: a bare 500 would pass for an outage.
            self._errors.append(cause)
            return error(500, f"A rule of the fake core raised {cause!r}.").encode()
        arrival.acknowledged = outcome.status < 300 and connected()
        return encoded

    async def _answer(self, route: str, body: RawEvent) -> HttpReply | Silence:
        known = self._memory.recall(body) if route == EVALUATE else None
        rule, seconds = self._pick(route, body, faults_only=known is not None)
        outcome = await rule.respond(body) if rule else known or self._default(route, body)
        if isinstance(outcome, HttpReply) and outcome.status < 300:
            if route == EVALUATE and known is None:
                self._memory.store(body, outcome, rule.decision if rule else ScriptedApproval())
            elif route == POLL:
                self._memory.end_on_halt(body, outcome)
        if seconds := seconds + (self.latency if route == EVALUATE else 0):
            await asyncio.sleep(seconds)
        return outcome

    def _pick(self, route: str, body: RawEvent, *, faults_only: bool) -> tuple[ReplyRule | None, float]:
        """The latest matching rule that has an answer, and the total delay of it and of the later matching rules."""
        seconds = 0.0
        for rule in self._rules[route][::-1]:
            if faults_only and rule.answers and not rule.fails:
                continue
            if rule.take(body):
                seconds += rule.seconds
                if rule.answers:
                    return rule, seconds
        return None, seconds

    def _default(self, route: str, body: RawEvent) -> HttpReply:
        if route == POLL:
            return self._memory.poll(body)
        return HttpReply(VALID_KEY if route == VALIDATE else {"verdict": "allow"})


def _json_object(raw: bytes) -> RawEvent | None:
    try:
        body = json.loads(raw)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None
