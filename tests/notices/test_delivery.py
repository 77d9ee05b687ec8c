import asyncio
import json
import logging
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import Governance, audit
from openbox_governance.approvals import Approvals
from openbox_governance.engine import LivePolicy, freezing
from openbox_governance.notices import AppriseDestination, Dispatcher, WebhookDestination, sender
from openbox_governance.store import deliveries, open_store
from openbox_governance.store.clock import now
from tests.authoring.recording import command
from tests.engine.reversing import PASSWORD, SECRETS
from tests.receivers import KEY, receiving
from tests.serving import WireEngine, event, tool_start, until

POLICY = {
    "groups": {"finance": ["maria", "omar"]},
    "rules": [
        {"id": "two", "tool": "pay", "verdict": "require_approval", "approvers": {"from": "finance", "count": 2}},
        {"id": "one", "tool": "send", "verdict": "require_approval"},
        {"id": "brief", "tool": "hurry", "verdict": "require_approval", "expires": "1m"},
    ],
    "redact": [{"find": ["email"], "in": ["record"]}],
}
DAY = 86400
any_store = pytest.mark.only_on("sqlite", "the store plays no part")


def hook(receiver):
    return WebhookDestination(receiver.url, KEY)


def ask(served, tool, args=None, run_id="run"):
    return served.evaluate(tool_start(tool, args, run_id, metadata={"gates_again": "always"})).json()["approval_id"]


def freeze(store, tool="pay"):
    return freezing.add(store, None, tool, {}, "An incident.", "maria")[0].id


def queued(store):
    with store.read() as tx:
        return tx.execute("SELECT count(*) FROM deliveries").fetchone()[0]


def backlog(store):
    with store.read() as tx:
        return deliveries.backlog(tx)


def send_due(dispatcher):
    """One attempt at each destination that is due, in this thread. Returns how many there were."""
    return sum(each.send_next(threading.Event()) for each in dispatcher._senders)


def test_each_change_is_told_once_signed_and_masked_whoever_makes_it(serving, receiver, store_address, caplog):
    caplog.set_level(logging.DEBUG)
    served = serving(POLICY, destinations=[hook(receiver), hook(receiver)])
    paying = ask(served, "pay", {"to": "ann@example.com", "amount": 5})
    desk = Approvals(served.store)
    desk.approve(paying, by="maria", args={"to": "bob@example.com", "amount": 4}, reason="Ask cy@example.com")
    assert (
        command("approvals", "approve", paying, "--by", "omar", "--revision", "1", "--store", store_address).status == 0
    )
    desk.reject(ask(served, "send", {"text": "x" * 20_000}, "second"), by="omar")
    ask(served, "send", run_id="third")
    served.evaluate(event("WorkflowCompleted", "third"))
    served.evaluate(tool_start("look", run_id="fourth"))
    served.evaluate(event("WorkflowCompleted"))  # which cancels an approved request, and that is no news
    freezing.lift(served.store, freeze(served.store), "omar")
    until(lambda: not queued(served.store))

    told = receiver.verified()
    assert [(each["type"], each["data"].get("decision")) for each in told] == [
        ("approval.requested", None),
        ("approval.voted", None),
        ("approval.decided", "approved"),
        ("approval.requested", None),
        ("approval.decided", "rejected"),
        ("approval.requested", None),
        ("approval.decided", "cancelled"),
        ("freeze.added", None),
        ("freeze.lifted", None),
    ]
    asked, voted, decided, large = (each["data"] for each in told[:4])
    assert (asked["approval_id"], asked["identity"], asked["tool"], asked["rule_id"]) == (paying, "agent", "pay", "two")
    assert (asked["input"]["amount"], voted["input"]["amount"], voted["edited"]) == (5, 4, True)
    assert (voted["by"], decided["by"], large["input"], large["input_omitted"]) == ("maria", "omar", None, True)
    assert "example.com" not in json.dumps(told)
    assert len(set(receiver.ids())) == len(told)
    with served.store.read() as tx:
        assert "token-in" not in caplog.text + str(tx.execute("SELECT * FROM destinations").fetchall())


def test_expiry_is_told_once_though_no_agent_polls(serving, receiver, jump):
    served = serving(POLICY, destinations=[hook(receiver)])
    ask(served, "send", run_id="patient")
    ask(served, "hurry")
    jump(61)
    until(lambda: len(receiver.got) == 3)
    assert served.poll("run", "call").json()["expired"]
    until(lambda: not queued(served.store))
    assert [each["data"].get("decision") for each in receiver.verified()] == [None, None, "expired"]
    assert audit.verify(served.store).ok


def test_a_change_that_is_undone_is_not_told_and_one_that_cannot_be_queued_is_undone(store, receiver, monkeypatch):
    engine, desk = WireEngine(LivePolicy({"version": 1, **POLICY}), store), Approvals(store)
    paying = engine.evaluate(tool_start("pay"))["approval_id"]
    Dispatcher(store, [hook(receiver)], None)
    before, real = audit.verify(store), deliveries.queue
    monkeypatch.setattr(deliveries, "queue", lambda *args: real(*args) or 1 / 0)
    for change in [
        lambda: engine.evaluate(tool_start("send", run_id="second")),
        lambda: desk.approve(paying, by="maria"),
        lambda: desk.reject(paying, by="maria"),
        lambda: freeze(store),
    ]:
        with pytest.raises(ZeroDivisionError):
            change()
        assert (audit.verify(store), queued(store)) == (before, 0)


@any_store
def test_a_retry_keeps_its_id_its_body_and_its_place_after_an_outage(store, receiver, jump, caplog):
    receiver.replies += [None, 503, 502]
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    first, second = freeze(store, "a"), freeze(store, "b")
    for second_of_outage in range(5):
        jump(second_of_outage)
        assert send_due(dispatcher) == 1
    assert [each["data"]["freeze_id"] for each in receiver.verified()] == [first] * 4 + [second]
    assert len({(headers["webhook-id"], body) for headers, body in receiver.got[:4]}) == 1
    assert +dispatcher.failures == {("webhook", "retried"): 3}
    assert "the reply was 503" in caplog.text


@any_store
@pytest.mark.parametrize("status", [307, 400, 500])
def test_a_message_that_is_refused_is_tried_again_and_holds_up_no_other(store, receiver, jump, monkeypatch, status):
    monkeypatch.setattr(sender, "FIRST_WAIT_SECONDS", 100)
    receiver.replies += [status, 204, status]
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    first, second = freeze(store, "a"), freeze(store, "b")
    assert [send_due(dispatcher) for _ in range(3)] == [1, 1, 0]
    for seconds, attempts in [(130, 1), (300, 0), (400, 1)]:
        jump(seconds)
        assert send_due(dispatcher) == attempts
    assert [each["data"]["freeze_id"] for each in receiver.bodies()] == [first, second, first, first]


def test_retry_after_holds_every_message_on_every_replica(store, receiver, jump):
    receiver.replies.append((429, {"retry-after": "120"}))
    one, other = (Dispatcher(store, [hook(receiver)], None) for _ in range(2))
    freeze(store, "a"), freeze(store, "b")
    assert send_due(one) == 1
    jump(100)
    assert (send_due(one), send_due(other), backlog(store).waiting) == (0, 0, 2)
    assert backlog(store).oldest_seconds >= 100
    jump(121)
    assert (send_due(other), send_due(one), backlog(store)) == (1, 1, deliveries.Backlog(0, 0))


def test_410_ends_deliveries_until_a_server_starts_with_the_address_again(store, receiver, caplog):
    receiver.replies.append(410)
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    freeze(store, "a"), freeze(store, "b")
    assert send_due(dispatcher) == 1
    freeze(store, "c")
    assert (send_due(dispatcher), queued(store), +dispatcher.failures) == (0, 0, {("webhook", "given_up"): 2})
    assert "Gave up on 2 deliveries to webhook 127.0.0.1" in caplog.text
    restarted = Dispatcher(store, [hook(receiver)], None)
    freeze(store, "d")
    assert send_due(restarted) == 1


def test_what_has_failed_for_three_days_is_given_up_counted_and_logged(store, receiver, jump, caplog):
    receiver.usual = 503
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    freeze(store, "a"), freeze(store, "b")
    jump(3 * DAY - 60)
    freeze(store, "c")
    assert (send_due(dispatcher), queued(store)) == (1, 3)
    jump(3 * DAY + 60)
    assert (send_due(dispatcher), queued(store)) == (1, 1)
    assert +dispatcher.failures == {("webhook", "retried"): 1, ("webhook", "given_up"): 2}
    assert "Gave up on 2 deliveries" in caplog.text


def test_a_destination_that_no_server_has_keeps_its_queue_for_a_week(store, receiver, jump, caplog):
    with receiving() as removed:
        Dispatcher(store, [hook(removed)], None)
        running = Dispatcher(store, [hook(receiver)], None)
        freeze(store, "a")
        jump(6 * DAY)
        running._keep_up()
        assert (send_due(running), send_due(running), queued(store), backlog(store).waiting) == (1, 0, 1, 0)
        jump(7 * DAY + 1)
        freeze(store, "b")
        assert queued(store) == 2
        running._keep_up()
        assert (queued(store), +running.failures, removed.got) == (1, {("webhook", "given_up"): 1}, [])
        assert "no server has had it" in caplog.text


@any_store
def test_what_was_erased_is_not_sent(serving, receiver):
    served = serving(POLICY)
    dispatcher = Dispatcher(served.store, [hook(receiver)], None)
    ask(served, "send", {"name": "Ann Erased"})
    between = now()
    served.evaluate(event("WorkflowCompleted"))
    assert audit.erase(served.store, audit.Filter(until=between), by="maria").records
    assert [send_due(dispatcher) for _ in range(3)] == [1, 1, 0]
    assert [each["data"]["decision"] for each in receiver.verified()] == ["cancelled"]
    assert b"Ann" not in receiver.got[0][1]
    assert (queued(served.store), +dispatcher.failures) == (0, {})


@any_store
@pytest.mark.parametrize("stage", ["tool", "tool_result"])
async def test_an_embedded_agent_on_the_store_is_told_of_with_its_masks(store, store_address, receiver, stage):
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    policy = {"rules": [{"id": "ask", "event": stage, "verdict": "require_approval"}], "redact": POLICY["redact"]}
    governance = Governance(policy=policy, store=store_address, approval_poll_interval_seconds=0.02)

    @governance.tool
    async def greet(text: str) -> str:
        return text

    call = asyncio.create_task(greet("Hello ann@example.com"))
    await asyncio.to_thread(until, lambda: call.done() or send_due(dispatcher))
    (data,) = (each["data"] for each in receiver.verified())
    governance.approvals.approve(data["approval_id"], by="maria")
    await call
    await governance.aclose()
    assert (data["event"], data["tool"]) == (stage, "greet")
    assert "Hello <EMAIL_ADDRESS>" in json.dumps(data["input"])


@any_store
def test_a_stalled_receiver_holds_up_no_verdict_no_other_destination_and_no_shutdown(serving, receiver):
    served = serving(POLICY)
    with receiving() as stalled:
        stalled.usual = "stall"
        dispatcher = Dispatcher(served.store, [hook(stalled), hook(receiver)], None)
        dispatcher.start()
        ask(served, "send")
        until(lambda: stalled.got)
        ask(served, "send", run_id="second")
        until(lambda: len(receiver.got) == 2)
        dispatcher.stop()
        assert not any(thread.is_alive() for thread in dispatcher._threads)
        stalled.usual = 204
        assert send_due(Dispatcher(served.store, [hook(stalled)], None)) == 1  # the lease was given back
        assert stalled.ids() == receiver.ids()[:1] * 2


@any_store
def test_a_slow_attempt_keeps_its_lease_and_is_left_behind_in_the_end(store, receiver, monkeypatch, jump):
    monkeypatch.setattr(sender, "LEASE_SECONDS", 0.8)
    receiver.usual = "stall"
    one, other = (Dispatcher(store, [hook(receiver)], None) for _ in range(2))
    freeze(store)

    def is_held():
        with store.read() as tx:
            return not deliveries.is_free(tx, other._senders[0].id)

    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(send_due, one)
        until(lambda: receiver.got)
        jump(60)
        until(is_held, 10)
        monkeypatch.setattr(sender, "ATTEMPT_SECONDS", 0)
        assert attempt.result() == 1
    assert (+one.failures, queued(store)) == ({("webhook", "retried"): 1}, 1)


def test_replicas_that_race_deliver_each_message_once_through_random_failures(store, store_address, receiver):
    draw = random.Random(1)
    failures = [draw.choice([None, 500, 503, 404]) for _ in range(6)]
    receiver.replies += draw.sample([*failures, *[204] * 20], 26)
    with open_store(store_address) as second, open_store(store_address) as third:
        replicas = [Dispatcher(each, [hook(receiver)], None) for each in (store, second, third)]
        for replica in replicas:
            replica.start()
        frozen = {freeze(draw.choice([store, second, third]), f"tool{number}") for number in range(30)}
        until(lambda: not queued(store))
        for replica in replicas:
            replica.stop()
    assert {each["data"]["freeze_id"] for each in receiver.verified()} == frozen
    assert (len(receiver.got), len(set(receiver.ids()))) == (36, 30)


@any_store
def test_deliveries_go_on_after_the_store_comes_back(store, receiver, monkeypatch, caplog):
    dispatcher = Dispatcher(store, [hook(receiver)], None)
    freeze(store)
    with monkeypatch.context() as broken:
        broken.setattr(deliveries, "next_due", lambda tx, _: tx.execute("SELECT 1 FROM missing"))
        dispatcher.start()
        until(lambda: "held up" in caplog.text)
    until(lambda: receiver.got)
    dispatcher.stop()
    assert caplog.text.count("held up") == 1


@pytest.mark.only_on("postgresql", "it is about replicas")
def test_another_replica_sends_what_a_killed_server_was_sending(serve_command, serving, receiver, mailbox, jump):
    receiver.usual, mailbox.is_open = "stall", False
    killed = serve_command(POLICY, flags=["--webhook", receiver.url, "--notify", mailbox.url])
    approval_id = ask(killed, "send")
    until(lambda: receiver.got and "will be tried again" in killed.log.read_text())
    killed.process.kill()
    killed.process.wait()
    Approvals(killed.store).approve(approval_id, by="maria")  # while no server is up

    receiver.usual, mailbox.is_open = 204, True
    jump(sender.LEASE_SECONDS + 1)
    for _ in range(2):
        serving(POLICY, destinations=[hook(receiver), AppriseDestination(mailbox.url)])
    until(lambda: not queued(killed.store))
    assert [each["type"] for each in receiver.verified()] == ["approval.requested"] * 2 + ["approval.decided"]
    assert receiver.ids()[0] == receiver.ids()[1]
    subjects = [f"Approval needed for request {approval_id}", f"Request {approval_id}: approved"]
    assert [mail["subject"] for mail in mailbox.mail] == subjects
    assert not any(part in killed.log.read_text() for part in ("token-in", "example.test"))


def test_a_restored_value_reaches_its_approver_and_no_webhook_or_feed(serving, receiver):
    asks = {"id": "asks", "tool": "write", "verdict": "require_approval"}
    served = serving({"redact": [SECRETS], "rules": [asks]}, destinations=[hook(receiver)])
    with Governance(**served.options) as governance, ThreadPoolExecutor() as pool:
        read = governance.tool(lambda: {"password": PASSWORD}, name="read")
        write = governance.tool(lambda text: text == PASSWORD, name="write")

        def copy():
            with governance.run_scope():
                return write(read()["password"])

        copying, desk = pool.submit(copy), Approvals(served.store)
        until(desk.pending)
        [request] = desk.pending()
        desk.approve(request.id, by="maria", reason=f"Fine for {PASSWORD}")
        assert request.args == {"text": PASSWORD} and copying.result()
    until(lambda: not queued(served.store))
    for told in (repr(receiver.verified()), served.get("/api/v1/records", key="auditor").text):
        assert "Fine for <SECRET_1>" in told and "Tr0ub4dor" not in told


def test_a_replica_that_lost_its_lease_cannot_end_the_next_holders(store):
    with store.write() as tx:
        deliveries.keep_destination(tx, "hook", "a webhook")
        assert deliveries.take_lease(tx, "hook", "slow", -1)
        assert deliveries.take_lease(tx, "hook", "next", 60)
        deliveries.hold(tx, "hook", "slow", 0)
        assert not deliveries.take_lease(tx, "hook", "third", 60)
