"""Whose the values behind placeholders are, and when they go."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from openbox_governance import Governance, audit
from openbox_governance.audit.filters import Filter
from openbox_governance.engine.pruning import prune_facts
from openbox_governance.engine.runs import close_abandoned
from openbox_governance.protocol.reading import read_event
from openbox_governance.store import open_store, tables
from openbox_governance.store.clock import now
from openbox_governance.store.runs import owner_of
from tests.audit.trail import bytes_of
from tests.engine.reversing import BOB, FIRST, KIM, MAIL, SECOND, Chat, engine_of, values_in
from tests.serving import event, until


def holds(store, address, text):
    with store.read() as tx:
        rows = repr([tx.execute(table.select).fetchall() for table in tables.of_schema()])
    return text in rows or (store.is_local and text.encode() in bytes_of(address))


def test_a_placeholder_holds_through_a_session_and_its_sub_agents_and_nowhere_else(store):
    engine = engine_of(store)
    first = Chat(engine, "chat")
    assert Chat(engine, "another", parent=first).reads(KIM) == first.reads(KIM) == FIRST
    first.end()
    assert Chat(engine, "chat").gets(to=FIRST) == {"to": KIM}
    embedded = Chat(engine, "chat", "")
    assert embedded.reads(BOB) == FIRST
    strangers = [Chat(engine), Chat(engine, "another"), Chat(engine, "chat", "key:billing")]
    strangers.append(Chat(engine, "chat", "", workflow_type="Billing"))
    assert [chat.gets(to=FIRST) for chat in strangers] == [None] * 4


def test_an_embedded_agent_with_a_keys_name_gets_none_of_that_keys_values(store):
    assert Chat(engine := engine_of(store), "chat", owner_of("Support")).reads(KIM) == FIRST
    assert Chat(engine, "chat", "", workflow_type="Support").gets(to=FIRST) is None


def test_a_run_that_only_encloses_chats_lets_them_share_no_values(store):
    outer = Chat(engine := engine_of(store))
    kims, bobs = (Chat(engine, session, parent=outer, in_tool=False) for session in ("kim", "bob"))
    assert kims.reads(KIM) == FIRST
    assert (kims.gets(to=FIRST), bobs.gets(to=FIRST)) == ({"to": KIM}, None)


def test_the_values_of_a_run_go_when_it_and_its_sub_agents_have_ended(store, store_address):
    top = Chat(engine := engine_of(store))
    below = Chat(engine, parent=top)
    top.reads(KIM)
    Chat(engine, parent=top).end()
    top.end()
    assert holds(store, store_address, KIM)
    below.end()
    assert not holds(store, store_address, KIM)
    close_abandoned(store)
    assert store.query("SELECT scope FROM placeholder_runs UNION SELECT scope FROM placeholder_scopes", ()) == []


@pytest.mark.parametrize("way", ["sweep", "prune", "next turn", "embedded run"])
def test_the_values_of_a_session_go_after_keep(store, jump, way):
    engine = engine_of(store, MAIL | {"keep": "1h"})
    ended, paused = Chat(engine, "ended"), Chat(engine, "paused")
    ended.reads(KIM), paused.reads(BOB)
    paused.send("SignalReceived", {"note": {}}, signal_name="paused")
    jump(3000)
    ended.end()
    jump(6000)
    close_abandoned(store)
    assert values_in(store) == [BOB, KIM]
    jump(7000)
    {
        "sweep": lambda: close_abandoned(store),
        "prune": lambda: prune_facts(store, 0),
        "next turn": lambda: Chat(engine, "ended"),
        "embedded run": lambda: Chat(engine, owner="").end(),
    }[way]()
    assert values_in(store) == [BOB]


def test_erasing_a_session_leaves_no_trace_of_its_values(store, store_address):
    engine = engine_of(store)
    for session, address in (("kim", KIM), ("bob", BOB)):
        (chat := Chat(engine, session)).gets(to=chat.reads(address))
        chat.end()
    audit.erase(store, Filter(context={"session_id": "kim"}), by="ann")
    store.scrub()
    assert (holds(store, store_address, KIM), holds(store, store_address, BOB)) == (False, True)


def test_erasing_a_person_takes_the_values_that_other_runs_of_their_session_issued(store):
    earlier, theirs = Chat(engine := engine_of(store), "chat"), Chat(engine, "chat")
    earlier.reads(KIM), earlier.end()
    theirs.call("look_up", {}, context={"session_id": "chat", "customer": "kim"}), theirs.end()
    assert values_in(store) == [KIM]
    audit.erase(store, Filter(context={"customer": "kim"}), by="ann")
    assert values_in(store) == []


def test_erasing_an_old_run_takes_only_its_own_values_and_frees_no_number(store):
    old = Chat(engine := engine_of(store), "chat")
    old.reads(KIM), old.end()
    until, new = now(), Chat(engine, "chat")
    assert new.reads(BOB) == SECOND
    audit.erase(store, Filter(until=until), by="ann")
    assert values_in(store) == [BOB]
    assert (new.gets(to=FIRST), new.reads("eve@example.com")) == (None, "<EMAIL_ADDRESS_3>")


def test_workers_never_give_one_placeholder_to_two_values(store, store_address):
    def work(worker):
        with open_store(store_address) as own:
            chat = Chat(engine_of(own), "chat")
            addresses = [(f"w{worker}n{n}@example.com", f"all{n}@example.com") for n in range(8)]
            return {pair for both in addresses for pair in zip(both, chat.reads(list(both)), strict=True)}

    with ThreadPoolExecutor(4) as pool:
        pairs = set().union(*pool.map(work, range(4)))
    assert len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}) == len(values_in(store)) == 40


def test_events_of_one_batch_see_each_others_values(store):
    chat = Chat(engine := engine_of(store))
    results = [
        event("ActivityCompleted", chat.id, activity_id=to, activity_type="t", activity_output=to, metadata=chat.always)
        for to in (KIM, BOB)
    ]
    verdicts = engine.evaluate_all([(read_event(each), chat.owner) for each in results])
    assert [verdict.additions.issued for verdict in verdicts] == [{FIRST: KIM}, {SECOND: BOB}]


@pytest.mark.parametrize("decide", ["server", "local"])
def test_an_agent_of_a_server_restores_wherever_it_decides(serving, decide):
    served, sent = serving({"redact": [MAIL]}, share_policy=True), []
    with Governance(**served.options, decide=decide) as governance:

        @governance.tool
        def look_up():
            return [KIM, BOB]

        @governance.tool
        def send(to):
            sent.append(to)

        for _ in range(2):
            with governance.run_scope("Mail Bob"):
                assert look_up() == [FIRST, SECOND]
                send(SECOND)
            if judge := governance._kernel.judge:
                until(lambda: judge.held.latest)
    assert sent == [BOB] * 2
    assert not served.store.query("SELECT id FROM records WHERE body LIKE ? OR body LIKE ?", ('%"local"%', "%private%"))
