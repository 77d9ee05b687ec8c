"""Votes, edits, grants, freezes, resumes and `kill -9` race for one call: python -m benchmarks.races [ROUNDS] [SEED]

It starts its own PostgreSQL, two `serve` replicas and two agent machines. The seed fixes what everyone does and how
long they wait, but not how they interleave. It exits with 1 if a check in `races_checks.py` fails.
"""

import contextlib
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from openbox_governance.approvals import Approvals
from openbox_governance.audit import verify
from openbox_governance.store import keys, open_store, paused, records, runs
from tests.postgres import own_server

from . import races_checks
from .chaos import Replica, balancer, within
from .races_checks import FINANCE, OUTSIDER, QUALIFIED, REQUESTER, Spell, Vote
from .races_machine import Machine

AGENT = "payer"
PEOPLE = (*FINANCE, OUTSIDER)
# After these, the run may still be there to resume.
NOT_FINAL = ("paused", "killed", "CannotResume", "GovernanceAPIError")


class Fleet:
    def __init__(self, stack, address, home):
        (home / "openbox.yaml").write_text(json.dumps(races_checks.POLICY))
        self.home, self.store = home, stack.enter_context(open_store(address))
        with self.store.write() as tx:
            self.keys = {name: keys.create(tx, name, "approver")[1] for name in PEOPLE}
            agent_key = keys.create(tx, AGENT, "agent")[1]
        self.replicas, self.machines = [Replica(home, address) for _ in range(2)], []
        for replica in self.replicas:
            stack.callback(replica.kill)
        url = stack.enter_context(balancer([replica.port for replica in self.replicas]))
        for _ in range(2):
            self.machines.append(Machine(url, agent_key))
            stack.callback(self.machines[-1].kill)
        self.http = stack.enter_context(httpx.Client(trust_env=False, verify=False, timeout=60))  # no TLS, so no roots
        self.until_healthy()

    def until_healthy(self):
        assert within(120, lambda: all(replica.is_healthy() for replica in self.replicas)), "A replica did not start."

    def send(self, which, person, path, body=None):
        """The answer of one replica, or None if none came."""
        url = f"http://127.0.0.1:{self.replicas[which % 2].port}/api/v1/{path}"
        headers = {"authorization": f"Bearer {self.keys[person]}"}
        with contextlib.suppress(httpx.TransportError):
            answer = self.http.request("GET" if body is None else "POST", url, headers=headers, json=body)
            assert answer.status_code < 500, answer.text
            return answer
        return None

    def insist(self, which, *request):
        """Only one replica dies at a time, but a connection to the other may be left from before its own death."""
        return next(filter(None, (self.send(which + attempt, *request) for attempt in range(20))))

    def age_claims(self):
        """In place of waiting up to five minutes for the claim of a machine that was killed to lapse."""
        with self.store.write() as tx:
            tx.execute("UPDATE paused SET claimed_at = claimed_at - ?", (round(paused.SPENT_CLAIM_SECONDS * 1e6),))


class Round:
    """One run with one call. Everyone acts in a thread of their own, with their own random numbers."""

    def __init__(self, fleet, seed, number):
        self.fleet, self.name, self.journal = fleet, f"{seed}-{number}", fleet.home / f"{number}.journal"
        self.journal.touch()
        self.chance = chance = random.Random(self.name)
        self.call = {
            "tool": chance.choice(["wire", "wire", "refund"]),
            "args": {"order": number, "amount": 1000},
            "context": {"requester": REQUESTER, "session_id": self.name},
            "can_pause": chance.random() < 0.8,
        }
        by_tool = [{"tool": self.call["tool"]}, {"agent": AGENT, "tool": "*"}] * 2
        self.selectors = chance.choice(
            [*[None] * 8, *by_tool, {"agent": AGENT}, {"context": {"session_id": self.name}}]
        )
        self.victim = chance.choice([None] * 3 + ["machine"] * 2 + ["replica"])
        self.votes, self.grants, self.results, self.freeze = [], [], [], None
        self.killed, self.killed_at = None, float("inf")
        self.is_voting = self.lacked_votes = False
        self.has_started, self.has_a_yes, self.is_over = threading.Event(), threading.Event(), threading.Event()

    def play(self):
        with ThreadPoolExecutor(16) as pool:

            def begin(act, *args):
                return pool.submit(act, random.Random(self.chance.random()), *args)

            first = self.chance.randrange(2)
            machines = [begin(self.work, machine, n == first) for n, machine in enumerate(self.fleet.machines)]
            people = [*(begin(self.vote, person) for person in PEOPLE), begin(self.grant), begin(self.freeze_and_lift)]
            killer = begin(self.kill)
            try:
                for person in people:
                    person.result()
                within(60, lambda: self.has_started.is_set() or self.request(0), pause=0.01)
                if request := self.request(0):
                    self.lacked_votes = True
                    self.fleet.insist(0, "ann", f"runs/{request['run_id']}/stop", {})
                within(0.5, self.is_over.is_set, pause=0.01)
            finally:
                self.is_over.set()
            for each in [*machines, killer]:
                each.result()
            self.fleet.age_claims()
            list(pool.map(self.resume, self.fleet.machines))
        if self.killed == "replica":
            self.dead.start()
            self.fleet.until_healthy()

    def lines(self, what):
        return [line for line in map(json.loads, self.journal.read_text().split("\n")[:-1]) if line["what"] == what]

    def status(self):
        with self.fleet.store.read() as tx:
            return next((runs.find(tx, line["run_id"]).status for line in self.lines("started")), None)

    def allowed_at(self):
        """When the record says that the call passed its gate."""
        with self.fleet.store.read() as tx:
            rows = records.of_run(tx, self.lines("started")[0]["run_id"])
        passed = [row.at / 1e6 for row in rows if (row.kind, row.verdict) in (("tool", "allow"), ("approval", "used"))]
        return max(passed, default=float("inf"))

    def request(self, which):
        waiting = self.fleet.insist(which, "ann", "approvals").json()
        return next((each for each in waiting if each["context"]["session_id"] == self.name), None)

    def work(self, chance, machine, is_first):
        if is_first:
            time.sleep(chance.uniform(0, 0.1))
            try:
                self.note(machine.work(self.journal, self.call))
            finally:
                self.has_started.set()
        self.has_started.wait()
        while not self.is_over.wait(chance.uniform(0, 0.06)):
            self.resume(machine)

    def resume(self, machine):
        for line in self.lines("started"):
            self.note(machine.work(self.journal, self.call, line["run_id"]))

    def note(self, result):
        self.results.append(result)
        if not result.startswith(NOT_FINAL):
            self.is_over.set()

    def vote(self, chance, person):
        """Read the request, think, and vote on what was read. Some then do it again."""
        which, request = chance.randrange(2), None
        while not request and not self.is_over.wait(0.03):
            had_started, request = self.has_started.is_set(), self.request(which)
            if had_started or self.has_a_yes.is_set():
                break
        for attempt in range(chance.choice([0, 1, 1, 1, 2, 2])):
            if not (request := self.request(which + attempt) if attempt else request):
                return
            time.sleep(chance.choice([0, chance.uniform(0, 0.15)]))
            act = chance.choices(["yes", "edit", "no"], [14, 4, 1])[0]
            # No two edits give the same amount, so a yes for some arguments is a yes for one revision.
            args = request["args"] | ({"amount": 10 * PEOPLE.index(person) + attempt + 1} if act == "edit" else {})
            body = {"yes": {"revision": request["revision"]}, "edit": {"args": args}, "no": {}}[act]
            decision, sent_at = "reject" if act == "no" else "approve", time.time()
            self.is_voting = True
            answer = self.fleet.send(which + attempt, person, f"approvals/{request['id']}/{decision}", body)
            self.votes.append(Vote(person, decision, args, sent_at, answer and answer.status_code))
            if answer and answer.is_success:
                self.has_a_yes.set()

    def grant(self, chance):
        """It races the call's first gate. No route gives a grant, so it goes to the store."""
        if chance.random() < 0.6:
            desk, by = Approvals(self.fleet.store), chance.choice([*sorted(QUALIFIED) * 2, REQUESTER, OUTSIDER])
            what = chance.choice([{"rule": self.call["tool"]}, {"tool": self.call["tool"], "args": self.call["args"]}])
            time.sleep(chance.uniform(0, 0.05))
            asked_at, given = time.time(), desk.grant(by=by, session_id=self.name, **what)
            self.grants.append(spell := Spell(by, (asked_at, time.time())))
            if chance.random() < 0.5:
                time.sleep(chance.uniform(0, 0.05))
                asked_at = time.time()
                desk.revoke(given.id, by=by)
                spell.ended = (asked_at, time.time())

    def freeze_and_lift(self, chance):
        if self.selectors:
            self.has_a_yes.wait(chance.choice([0, 0.5, 0.5]))
            time.sleep(chance.uniform(0, 0.05))
            which, asked_at = chance.randrange(2), time.time()
            added = self.fleet.insist(
                which, "ann", "freezes", self.selectors | {"reason": "A drill."}
            ).raise_for_status()
            self.freeze = Spell("ann", (asked_at, time.time()))
            time.sleep(chance.choice([0, 0.05, 0.2, 0.5]))
            asked_at = time.time()
            self.fleet.insist(which + 1, "bob", f"freezes/{added.json()['id']}/lift", {})
            self.freeze.ended = (asked_at, time.time())

    def kill(self, chance):
        """A replica dies among the votes. A machine dies just after it has resumed the run, or begun the call."""
        if self.victim == "replica":
            within(2, lambda: self.is_voting or self.is_over.is_set(), pause=0.002)
            time.sleep(chance.uniform(0, 0.05))
            self.dead = chance.choice(self.fleet.replicas)
            self.killed, self.killed_at = "replica", time.time()
            self.dead.kill()
        elif self.victim == "machine":
            self.has_a_yes.wait(2)
            seen = len(self.lines(what := chance.choice(["resumed", "resumed", "ran"])))
            within(60, lambda: self.lines(what)[seen:] or self.is_over.is_set(), pause=0.002)
            time.sleep(chance.uniform(0, 0.03))
            for line in self.lines(what)[seen:][:1]:
                self.killed, self.killed_at = "machine", time.time()
                next(each for each in self.fleet.machines if each.process.pid == line["pid"]).process.kill()


def races(database, home, rounds=200, seed=1):
    """What went wrong, how many rounds ended in each way, and how often each other case came up."""
    wrong, endings, cases = [], Counter(), Counter()
    with contextlib.ExitStack() as stack:
        fleet, played = Fleet(stack, database.new_database(), home), []
        for number in range(rounds):
            played.append(Round(fleet, seed, number))
            played[-1].play()
        for each in played:
            wrong += [f"round {each.name}: {fault}" for fault in races_checks.faults(each)]
            endings[races_checks.ending(each)] += 1
            cases.update({case: int(count) for case, count in races_checks.cases(each).items()})
        if not verify(fleet.store).ok:
            wrong.append("the chain does not verify")
    return wrong, endings, cases


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        server.start()
        found, ended, counts = races(server, Path(folder).resolve(), *map(int, sys.argv[1:]))
    for title, rows in (("Rounds, by how the call ended", ended.most_common()), ("In all", counts.items())):
        print(title, *(f"{count:>7,}  {name}" for name, count in rows), sep="\n")
    print(*found, f"{len(found)} checks failed", sep="\n")
    sys.exit(bool(found))
