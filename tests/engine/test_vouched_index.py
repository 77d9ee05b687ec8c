import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import pytest

from openbox_governance.engine.provenance import Provenance, _hashed
from openbox_governance.policy.wording import stands_in
from openbox_governance.store import open_store, provenance, provenance_lookup
from openbox_governance.store.provenance import SeenText, TextIndex
from openbox_governance.store.runs import Run
from tests.store import format_1

WORDS = ["pay", "Ann", "lee", "to", "the", "a@b.com", "1.50", "1.5", ",", "(", "请发"]


def note(store, tx, text, asked="", *, run="run", root="run", session=None, source="tool", trusted=True):
    seen = SeenText(source, trusted, _hashed(store, "", text), _hashed(store, "", asked))
    provenance.add(tx, run, root, session, seen, TextIndex.of(seen))


def looking(store, tx, root="run", session=None):
    run = Run(root, root, "", "agent", None, root, 0, 0, "running", None, None, "", None, 0)
    return Provenance(store, tx, run, run, session)


def rows(tx, table):
    return tx.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("seed", range(3))
def test_the_index_answers_as_a_plain_scan_does(store, monkeypatch, seed):
    chance, texts, answers = random.Random(seed), [], set()
    monkeypatch.setattr(provenance, "now", itertools.count(time.time_ns() // 1000).__next__)
    monkeypatch.setattr(provenance_lookup, "_PAGE", 3)

    def phrase(most):
        return "".join(
            chance.choice(WORDS) + chance.choice(["", " ", " ", "\n "]) for _ in range(chance.randrange(most))
        )

    def part_of(text):
        return " ".join(text.split()[(at := chance.randrange(6)) : at + chance.choice([1, 1, 2, 3, 5, 12])])

    with store.write() as tx:
        for number in range(70):
            root, session = chance.choice("abc"), chance.choice([None, "a", "t"])
            fields, run = [phrase(25), phrase(4)], f"{root}{chance.randrange(4)}"
            whose = {"run": run, "root": root, "session": session, "source": str(number)}
            texts.append(whose | {"trusted": chance.random() < 0.4, "text": fields, "asked": part_of(fields[0])})
            note(store, tx, **texts[-1])
            if number % 20 == 9:
                provenance.drop_of_run(tx, run)
                texts = [each for each in texts if each["run"] != run]
            elif number % 20 == 19:
                provenance.drop_unshared(tx, root)
                texts = [each for each in texts if each["root"] != root or each["session"]]
            for _ in range(4 if texts else 0):
                value = part_of(chance.choice(texts)["text"][0]) if chance.random() < 0.7 else phrase(5)
                seen = [each for each in texts if each["root"] == root or (session and each["session"] == session)]
                own = [each for each in seen if any(stands_in(value, field) for field in each["text"])]
                own = [each for each in own if not stands_in(value, each["asked"])]
                found = looking(store, tx, root, session)
                is_vouched = any(each["trusted"] for each in own)
                assert found.vouches_for(value) is is_vouched, value
                source = own[0]["source"] if own else None
                assert [each.source for each in found.unvouched] == ([] if is_vouched else [source]), value
                answers.add((is_vouched, bool(own)))
    assert len(answers) == 3


class Counting:
    """A transaction that counts its statements and the rows that they give."""

    def __init__(self, tx):
        self.tx, self.work = tx, 0

    def execute(self, *statement):
        self.rows = self.tx.execute(*statement).fetchall()
        self.work += 1 + len(self.rows)
        return self

    def fetchall(self):
        return self.rows

    def fetchone(self):
        return self.rows[0] if self.rows else None


def test_a_look_up_reads_no_more_after_many_turns_than_after_few(store):
    # With some keys two words share a bit, and the index lets a few more texts through.
    store.schema = replace(store.schema, key=b"fixed")
    values = {"all@x.com": True, "nobody@x.com": False, "echo@x.com": False, "pay the bill": True}
    values |= {"bill the pay": False, "pay the bill 7": True, "pay the bill 7 now": False}
    work = []
    with store.write() as tx:
        for turns in (range(70), range(70, 200)):
            for turn in turns:
                text = f"all@x.com echo@x.com please pay the bill {turn}"
                note(store, tx, text, "echo@x.com", run=str(turn), root=str(turn), session="s")
            found = looking(store, counting := Counting(tx), session="s")
            assert {value: found.vouches_for(value) for value in values} == values
            work.append(counting.work)
    assert work[0] == work[1]


def test_only_the_first_unvouched_values_are_traced_and_each_once(store):
    with store.write() as tx:
        found = looking(store, tx)
        assert not any(found.vouches_for(str(number // 2)) for number in range(100))
    assert [each.value for each in found.unvouched] == list("0123456789")


def test_the_index_goes_with_its_texts(store):
    with store.write() as tx:
        note(store, tx, "one two")
        note(store, tx, "two three", session="s", trusted=False)
        note(store, tx, "three", run="other", root="other", session="s")
        provenance.drop_unshared(tx, "run")
        assert rows(tx, "sighted_words") == 3
        provenance.drop_of_run(tx, "run")
        assert rows(tx, "sighted_words") == rows(tx, "sightings") == 1


def test_the_texts_of_a_format_1_store_still_vouch(store_address):
    with open_store(format_1.make(store_address)) as store:
        said = [_hashed(store, "", text) for text in ("Pay Ann Lee", "Pay Bob")]
    with format_1.connect(format_1.make(store_address)) as old:
        old.execute(f"INSERT INTO sightings VALUES ('r', 'r', 's', 1, NULL, 1, '{said[0]}', '')")
        old.execute(f"INSERT INTO sightings VALUES ('run', 'run', NULL, 2, 'web', 0, '{said[1]}', '')")
    with open_store(store_address) as store, store.write() as tx:
        note(store, tx, "Bob", source="mail", trusted=False)
        found = looking(store, tx, session="s")
        assert [found.vouches_for(value) for value in ("ann lee", "bob")] == [True, False]
        assert [each.source for each in found.unvouched] == ["web"]
        assert not looking(store, tx, session="another").vouches_for("ann lee")
        provenance.drop_of_run(tx, "r")
        assert not looking(store, tx, session="s").vouches_for("ann lee")


@pytest.mark.only_on("postgresql", "SQLite has one writer")
def test_texts_that_two_runs_of_a_session_note_at_once_are_both_kept(store):
    def note_another():
        with store.write() as tx:
            note(store, tx, "pay Lee", run="other", root="other", session="chat")

    with ThreadPoolExecutor(1) as pool, store.write() as tx:
        note(store, tx, "pay Ann", session="chat")
        wait([other := pool.submit(note_another)], 0.3)
    other.result()
    assert store.query("SELECT number FROM sightings ORDER BY number", ()) == [(1,), (2,)]
