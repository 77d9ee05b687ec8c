"""`openbox-governance hook`: one event on standard input, and an answer before the agent's time limit.

An agent goes on after a hook that crashes or is late, so each way out of this process must be an answer.
"""

import gc
import getopt
import json
import os
import signal
import sys
import threading
import time
from dataclasses import dataclass
from typing import NoReturn

from openbox_core.errors import OpenBoxConfigError

from ..defaults import DEFAULT_POLICY, DEFAULT_STORE
from .backends import EngineBackend, ServerBackend
from .formats import FORMATS, Answer, refusal
from .session import Settings, answer, explain

_FLAGS = ["format=", "policy=", "store=", "api-url=", "timeout=", "context=", "always-queue"]
# Of the agent's time limit, the part that is kept back for starting and answering, and the most that this comes to.
_SPARE, _MOST_SPARE_SECONDS = 0.25, 5.0


@dataclass
class _Options:
    format: str
    policy: str | None
    store: str
    api_url: str | None
    timeout: float
    context: dict[str, str]
    always_queue: bool

    @property
    def spare(self) -> float:
        return min(self.timeout * _SPARE, _MOST_SPARE_SECONDS)


class _Hook:
    """The work is done on a second thread, so that the first can answer in time whatever that one is stuck in."""

    def __init__(self, words: list[str]) -> None:
        self._began = time.monotonic()
        self._data = b""
        self._answer: Answer | None = None
        # Known even if other flags are wrong, so that the refusal has the form that this agent obeys.
        self._format = next((name for name in FORMATS if {name, f"--format={name}"} & set(words)), "")
        self._options: _Options | OpenBoxConfigError
        try:
            self._options = _read_options(words)
        except OpenBoxConfigError as fault:
            self._options = fault

    def outcome(self) -> Answer:
        options = self._options
        seconds = options.timeout - options.spare if isinstance(options, _Options) else _MOST_SPARE_SECONDS
        worker = threading.Thread(target=self._work, daemon=True)
        try:
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            worker.start()
            worker.join(seconds)
        except KeyboardInterrupt:
            return refusal(self._format, self._data, "the hook was interrupted")
        if self._answer is None:
            late = f"there was no verdict in {seconds:g} s. Check whether the store is locked or the server is down"
            return refusal(self._format, self._data, late)
        return self._answer

    def _work(self) -> None:
        try:
            self._data = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
            if not isinstance(options := self._options, _Options):
                raise options
            self._judge(options)
        except BaseException as fault:
            self._answer = self._answer or refusal(self._format, self._data, explain(fault))

    def _judge(self, options: _Options) -> None:
        backend: EngineBackend | ServerBackend
        if options.api_url is not None:
            backend = ServerBackend(options.api_url, os.environ.get("OPENBOX_API_KEY", ""), options.timeout)
        else:
            agent_name = os.environ.get("OPENBOX_AGENT_NAME")
            backend = EngineBackend.open(options.policy or DEFAULT_POLICY, options.store, agent_name)
        wait = options.timeout - 2 * options.spare - (time.monotonic() - self._began)
        may_ask_user = options.api_url is None and not options.always_queue
        self._answer = answer(options.format, self._data, backend, Settings(wait, options.context, may_ask_user))
        if isinstance(backend, EngineBackend):
            backend.engine.close()  # or SQLite's log would grow with every call


def run(words: list[str]) -> NoReturn:
    gc.disable()  # loading makes many objects and little garbage
    given = _Hook(words).outcome()
    try:
        if given.error:
            print(given.error, file=sys.stderr, flush=True)
        if not given.exit_code:
            print(json.dumps(given.output), flush=True)
    except (OSError, ValueError):
        os._exit(2)
    # Every record is committed, and a thread that is stuck must not keep the agent waiting.
    os._exit(given.exit_code)


def _read_options(words: list[str]) -> _Options:
    try:
        pairs, rest = getopt.gnu_getopt(words, "", _FLAGS)
    except getopt.GetoptError as fault:
        raise _misuse(fault.msg) from None
    given, env = dict(pairs), os.environ
    if rest:
        raise _misuse(f"{rest[0]!r} is not an option")
    if given.get("--format") not in FORMATS:
        raise _misuse(f"--format must be one of {', '.join(FORMATS)}")
    if empty := [flag for flag, value in pairs if not value and flag != "--always-queue"]:
        raise _misuse(f"{empty[0]} is empty")
    policy, api_url = given.get("--policy"), given.get("--api-url")
    if not (policy or api_url):
        policy, api_url = env.get("OPENBOX_POLICY") or None, env.get("OPENBOX_API_URL") or None
    if policy and api_url:
        raise _misuse("verdicts come from a policy or from a server, and both are given")
    timeout = given.get("--timeout", "60")
    if not (timeout.isascii() and timeout.replace(".", "", 1).isdigit() and 0 < float(timeout) <= 86400):
        raise _misuse("--timeout must be the hook's time limit in seconds, such as 60")
    context = [value.partition("=") for flag, value in pairs if flag == "--context"]
    if not all(name and equals for name, equals, _ in context):
        raise _misuse("--context takes NAME=VALUE, such as team=billing")
    store = given.get("--store") or env.get("OPENBOX_STORE") or DEFAULT_STORE
    values = {name: value for name, _, value in context}
    return _Options(given["--format"], policy, store, api_url, float(timeout), values, "--always-queue" in given)


def _misuse(why: str) -> OpenBoxConfigError:
    return OpenBoxConfigError(f"{why}. See `openbox-governance hook --help`")
