"""How our SDK and our server talk about a paused run whose state the server keeps. Every route takes a POST."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from .values import JsonObject

SAVE_PATH = "/api/v1/checkpoints/save"
CLAIM_PATH = "/api/v1/checkpoints/claim"
HOLD_PATH = "/api/v1/checkpoints/hold"
FIND_PATH = "/api/v1/checkpoints/find"
RESUMABLE_PATH = "/api/v1/checkpoints/resumable"

# Of a state as it is sent. With the rest of its request, it stays under the server's limit for a body.
MAX_STATE_BYTES = 9 * 1024 * 1024
TAKEN_OVER = "Another process has taken this run over."

# A run's id, its agent's name, its requests, when it paused and its identity.
ListedRun = tuple[str, str, tuple[str, ...], datetime, str]


@dataclass(frozen=True, slots=True)
class Claimed:
    state: JsonObject
    # An earlier holder began to act on the state, and then fell silent.
    is_spent: bool
    # How long the claim lasts if it is not renewed.
    lease_seconds: float


@dataclass(frozen=True, slots=True)
class ResumablePage:
    runs: list[ListedRun]
    after: str | None


def save_request(run_id: str, token: str, state: JsonObject, marks: Mapping[str, Sequence[str]]) -> JsonObject:
    """The state travels as ASCII text, so that no depth, number or character in it matters to the server."""
    digests = {approval_id: _digests(names) for approval_id, names in marks.items()}
    return {"run_id": run_id, "token": token, "state": json.dumps(state, separators=(",", ":")), "marks": digests}


def state_bytes(request: JsonObject) -> int:
    text: str = request["state"]
    return len(text) + text.count('"') + text.count("\\")


def claim_request(run_id: str, token: str) -> JsonObject:
    return {"run_id": run_id, "token": token}


def hold_request(run_id: str, token: str, step: str) -> JsonObject:
    return {"run_id": run_id, "token": token, "step": step}


def find_request(marks: Sequence[str]) -> JsonObject:
    return {"marks": _digests(marks)}


def resumable_request(after: str | None, limit: int) -> JsonObject:
    return {"after": after, "limit": limit}


def read_done(raw: JsonObject) -> None:
    if raw["done"] is not True:
        raise ValueError("it does not say that the step was done")


def read_claimed(raw: JsonObject) -> Claimed:
    return Claimed(json.loads(raw["state"]), raw["spent"] is not False, float(raw["lease_seconds"]))


def read_found(raw: JsonObject) -> list[tuple[str, str, str]]:
    return [(call["workflow_id"], call["run_id"], call["approval_id"]) for call in raw["calls"]]


def read_resumable(raw: JsonObject) -> ResumablePage:
    return ResumablePage(list(map(_listed_run, raw["runs"])), raw["after"])


def _listed_run(raw: JsonObject) -> ListedRun:
    paused_at = datetime.fromisoformat(raw["paused_at"])
    return raw["run_id"], raw["agent_name"], tuple(raw["approval_ids"]), paused_at, raw["identity"]


def _digests(marks: Sequence[str]) -> list[str]:
    """A mark holds a call's arguments, which may be long."""
    return [hashlib.sha256(mark.encode(errors="backslashreplace")).hexdigest() for mark in marks]
