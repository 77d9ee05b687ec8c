import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from openbox_governance import Governance, GovernanceBlockedError
from openbox_governance.engine import policies
from openbox_governance.policy import load_policy


def blocked(governance):
    names = []
    for name in "ab":
        try:
            with governance.activity(name):
                pass
        except GovernanceBlockedError:
            names.append(name)
    return names


def forbid(tool):
    Path("p.yaml").write_text(f"rules: [{{id: no-{tool}, tool: {tool}, verdict: block}}]")


def test_the_next_call_is_judged_by_the_changed_file(store_address):
    forbid("a")
    with Governance(policy="p.yaml", store=store_address) as governance:
        assert blocked(governance) == ["a"]
        forbid("b")
        assert blocked(governance) == ["b"]


@pytest.mark.parametrize("text", ["rules: [{id: a, verdcit: block}]", "rules: [", "", None])
def test_a_broken_change_keeps_the_old_policy_and_warns_once(store_address, caplog, text):
    forbid("a")
    with Governance(policy="p.yaml", store=store_address) as governance:
        Path("p.yaml").unlink() if text is None else Path("p.yaml").write_text(text)
        assert blocked(governance) == ["a"]
        [warning] = caplog.messages
        assert "the old one stays in force" in warning and "p.yaml" in warning
        forbid("b")
        assert blocked(governance) == ["b"]


BOTH = ["rules:\n  - {id: no-b, tool: b, verdict: block}\n", "  - {id: no-a, tool: a, verdict: block}\n"]


def test_every_thread_waits_for_a_slow_reload(monkeypatch):
    forbid("a")
    loading, finish = threading.Event(), threading.Event()

    def slowly(text, path):
        loading.set()
        finish.wait(60)
        return load_policy(path)

    live = policies.LivePolicy("p.yaml")
    with ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(policies, "load_policy_text", slowly)
        forbid("b")
        first = pool.submit(live.current)
        assert loading.wait(60)
        second = pool.submit(live.current)
        threading.Timer(5.5, finish.set).start()
        assert first.result().rules[0].id == second.result().rules[0].id == "no-b"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_a_file_that_is_still_open_for_writing_is_not_taken_up(caplog):
    forbid("a")
    with Governance(policy="p.yaml") as governance:
        with open("p.yaml", "w") as file:
            print(BOTH[0], file=file, flush=True)
            assert blocked(governance) == ["a"]
            file.write(BOTH[1])
        assert blocked(governance) == ["a", "b"]
    [warning] = caplog.messages
    assert "still open for writing" in warning


def test_a_file_that_is_never_closed_is_taken_up_in_the_end(jump):
    forbid("a")
    with Governance(policy="p.yaml") as governance, open("p.yaml", "w") as file:
        print(BOTH[0], file=file, flush=True)
        jump(31)
        assert blocked(governance) == ["b"]


def on_the_next_pause(monkeypatch, action):
    def sleep(seconds):
        monkeypatch.setattr(policies, "time", time)
        action(seconds)

    just_written = os.stat("p.yaml").st_ctime
    monkeypatch.setattr(
        policies, "time", SimpleNamespace(time=lambda: just_written, sleep=sleep, monotonic=time.monotonic)
    )


def test_a_file_that_grows_while_it_should_hold_still_is_not_taken_up(monkeypatch):
    forbid("a")
    live = policies.LivePolicy("p.yaml")
    Path("p.yaml").write_text(BOTH[0])
    on_the_next_pause(monkeypatch, lambda seconds: seconds > 0.4 and Path("p.yaml").write_text("".join(BOTH)))
    assert [rule.id for rule in live.current().rules] == ["no-a", "no-b"]


def republishing(monkeypatch, text_for):
    """The file is replaced during every pause, and each pause takes its whole time on a clock of our own."""
    clock = [0.0]

    def sleep(seconds):
        clock[0] += seconds
        Path("new.yaml").write_text(text_for(clock[0]))
        os.replace("new.yaml", "p.yaml")

    sleep(0)
    monkeypatch.setattr(policies, "time", SimpleNamespace(time=time.time, sleep=sleep, monotonic=lambda: clock[0]))


def test_a_file_that_is_replaced_again_and_again_with_one_text_is_taken_up(monkeypatch):
    forbid("a")
    live = policies.LivePolicy("p.yaml")
    republishing(monkeypatch, lambda _: BOTH[0])
    assert [rule.id for rule in live.current().rules] == ["no-b"]


def test_a_file_that_never_holds_still_is_warned_of(monkeypatch, caplog):
    forbid("a")
    live = policies.LivePolicy("p.yaml")
    republishing(monkeypatch, lambda at: f"{BOTH[0]}# {at}")
    assert [live.current().rules[0].id for _ in range(2)] == ["no-a", "no-a"]
    [warning] = caplog.messages
    assert "keeps changing" in warning


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a file is open for writing")
def test_a_start_waits_for_a_file_that_is_being_written(monkeypatch):
    with open("p.yaml", "w") as file:
        print(BOTH[0], file=file, flush=True)
        on_the_next_pause(monkeypatch, lambda _: (file.write(BOTH[1]), file.close()))
        assert len(policies.LivePolicy("p.yaml").current().rules) == 2
