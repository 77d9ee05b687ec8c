"""Changes of policy: their records, and how a failed one or a stray replica comes to light."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

import pytest

from openbox_governance import Governance
from openbox_governance.audit import Filter, search, verify
from openbox_governance.engine import policies, replicas
from openbox_governance.policy import load_policy_text
from openbox_governance.server import upkeep
from openbox_governance.store import open_store
from tests.authoring.recording import call, command
from tests.serving import server_thread, tool_start, until
from tests.store import format_1

on_sqlite = pytest.mark.only_on("sqlite", "it is not about the store")
BROKEN = "rules: [{id: emergency, verdcit: block}]"


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(policies, "STILL_SECONDS", 0.01)
    monkeypatch.setattr(upkeep, "WATCH_SECONDS", 0.02)
    monkeypatch.setattr(replicas, "REPORT_SECONDS", 0.05)


def forbidding(tool):
    return f"rules: [{{id: no-{tool}, tool: {tool}, verdict: block}}]\n"


def digest(tool):
    return load_policy_text(forbidding(tool)).digest


def write(file, text):
    Path("new").write_text(text)
    os.replace("new", file)
    return file


def history(address):
    return command("policy", "history", "--store", address, "--json").json()


def changes(address):
    return [(each["change"], each["key_name"], each["digest"]) for each in history(address)["changes"]]


def problems(served):
    reply = served.get("/health", None)
    assert reply.status_code == 200 and (reply.json()["status"] == "ok") == ("problems" not in reply.json())
    return [problem["code"] for problem in reply.json().get("problems", ())]


def doctor(address, *words):
    checks = command("doctor", "--store", address, "--json", *words).json()
    return " ".join(check["message"] for check in checks if check["name"] == "in force" and not check["ok"])


def test_both_files_reload_and_a_run_names_those_that_judged_each_call(store_address):
    files = write("base.yaml", forbidding("a")), {"agent": write("own.yaml", forbidding("b"))}
    with server_thread(files[0], store_address, files[1]) as served:

        def refused(turn):
            starts = {tool: tool_start(tool, activity_id=f"{turn} {tool}") for tool in "abcd"}
            return "".join(tool for tool in starts if served.evaluate(starts[tool]).json()["verdict"] == "block")

        assert refused(0) == "ab"
        write("own.yaml", forbidding("c"))
        assert refused(1) == "ac"
        write("base.yaml", forbidding("d"))
        assert refused(2) == "cd"
        steps = served.get("/api/v1/runs/run").json()["children"]
        assert [[(file["digest"], file["key_name"]) for file in step["start"]["policies"]] for step in steps[::4]] == [
            [(digest(base), None), (digest(own), "agent")] for base, own in ("ab", "ac", "dc")
        ]
    shown = command("runs", "show", "--store", store_address).out
    assert all(f"policy: {digest(b)[:12]}, {digest(o)[:12]} for agent" in shown for b, o in ("ab", "ac", "dc"))
    with server_thread("base.yaml", store_address) as served:
        until(lambda: len(changes(store_address)) == 5)
        assert verify(served.store).ok
    assert changes(store_address) == [
        ("first used", None, digest("a")),
        ("loaded", "agent", digest("b")),
        ("loaded", "agent", digest("c")),
        ("loaded", None, digest("d")),
        ("removed", "agent", None),
    ]
    pair = json.loads(command("audit", "export", "--store", store_address, "--tool", "a").out.splitlines()[0])["policy"]
    both = command("policy", "show", pair[:10], "--store", store_address).out
    assert forbidding("a") in both and f"for agent, {digest('b')[:12]}\n{forbidding('b')}" in both


@on_sqlite
@pytest.mark.parametrize("file", ["base.yaml", "own.yaml"])
@pytest.mark.parametrize("how", ["mistyped", "gone", "unfinished"])
def test_a_failed_reload_shows_on_an_idle_server_until_it_is_fixed(store_address, monkeypatch, file, how):
    if how == "unfinished" and sys.platform != "linux":
        pytest.skip("only Linux tells whether a file is open for writing")
    base, own = write("base.yaml", forbidding("a")), write("own.yaml", forbidding("a"))
    with server_thread(base, store_address, {"agent": own}) as served:
        until(lambda: history(store_address)["servers"])
        monkeypatch.setenv("OPENBOX_API_URL", served.url)
        monkeypatch.setenv("OPENBOX_API_KEY", served.key["agent"])
        with contextlib.ExitStack() as stack:
            if how == "unfinished":
                print("rules: []", file=stack.enter_context(open(file, "w")), flush=True)
            else:
                os.unlink(file) if how == "gone" else write(file, BROKEN)
            assert until(lambda: problems(served)) == ["policy_not_reloaded"]
            assert not [word for word in ("yaml", "verdcit", "agent") if word in served.get("/health", None).text]
            assert "was not loaded" in doctor("elsewhere.db")
            assert (
                file
                in until(lambda: history(store_address)["servers"] and history(store_address)["servers"][0]["faults"])[
                    0
                ]
            )
            assert file in doctor(store_address)
            assert "did not load a change" in command("policy", "history", "--store", store_address).out
            assert [served.evaluate(tool_start("a")).json()["policy_id"] for _ in range(2)] == ["no-a"] * 2
            write(file, forbidding("a"))
        until(lambda: not problems(served) and not doctor(store_address))
    whose = "agent" if file == own else None
    assert changes(store_address)[2:] == [("failed", whose, digest("a")), ("loaded", whose, digest("a"))]


@on_sqlite
def test_health_answers_while_a_reload_is_stuck(store_address, monkeypatch):
    with server_thread(write("base.yaml", forbidding("a")), store_address) as served:
        loading = []

        def stuck(text, path):
            loading.append(path)
            until(lambda: not loading)
            return load_policy_text(text, path)

        monkeypatch.setattr(policies, "load_policy_text", stuck)
        write("base.yaml", forbidding("b"))
        until(lambda: loading)
        try:
            assert problems(served) == []
        finally:
            loading.clear()


def test_replicas_that_differ_for_longer_than_a_rollout_are_pointed_out(store_address, monkeypatch, caplog):
    with (
        server_thread(write("one.yaml", forbidding("a")), store_address) as one,
        server_thread(write("two.yaml", forbidding("a")), store_address) as two,
    ):
        until(lambda: len(history(store_address)["servers"]) == 2)
        write("one.yaml", forbidding("b"))
        until(lambda: len({str(server["policies"]) for server in history(store_address)["servers"]}) == 2)
        time.sleep(0.15)
        assert problems(one) == problems(two) == [] and not doctor(store_address)
        monkeypatch.setattr(replicas, "ROLLOUT_SECONDS", 0.1)
        until(lambda: problems(one) == problems(two) == ["replicas_differ"])
        for said in (doctor(store_address), command("policy", "history", "--store", store_address).out, caplog.text):
            assert "different policies" in said and digest("a")[:12] in said and digest("b")[:12] in said
        write("two.yaml", forbidding("b"))
        until(lambda: problems(one) == problems(two) == [])
    assert changes(store_address) == [("first used", None, digest("a")), ("loaded", None, digest("b"))]


def test_a_replica_that_died_during_a_rollout_is_no_disagreement():
    old = replicas.Replica("1", "old", {"": "a"}, [], since=0, seen_at=105 * 10**6)
    new = replicas.Replica("2", "new", {"": "b"}, [], since=100 * 10**6, seen_at=200 * 10**6)
    assert replicas.disagreement([old, new]) is None


def test_an_embedded_change_is_recorded_once_and_a_start_is_not(store_address):
    def start(policy="openbox.yaml"):
        with Governance(policy=policy, store=store_address) as governance:
            call(governance, "x")

    for tool in "aabba":
        write("openbox.yaml", forbidding(tool))
        start()
        start(write("copy.yaml", forbidding("a")))
    with Governance(store=store_address) as first, Governance(store=store_address) as second:
        for text in (forbidding("a"), BROKEN):
            write("openbox.yaml", text)
            assert [call(governance, "a") for governance in (first, second) * 2] == [False] * 4
        assert "verdcit" in doctor(store_address)
        time.sleep(0.02)  # a file's times are coarser than the clock
        write("openbox.yaml", forbidding("c"))
        assert not doctor(store_address)
        assert call(first, "a") and call(second, "a")
    assert [(change, found) for change, _, found in changes(store_address)] == [
        ("first used", digest("a")),
        *(("loaded", digest(tool)) for tool in "ba"),
        ("failed", digest("a")),
        ("loaded", digest("c")),
    ]


def test_a_policy_is_shown_by_a_unique_prefix(store_address):
    tools = [f"t{number}" for number in range(17)]
    with Governance(policy=write("p.yaml", forbidding("t0")), store=store_address) as governance:
        for tool in tools:
            write("p.yaml", forbidding(tool))
            call(governance, "x")
            if len({digest(each)[0] for each in tools[: tools.index(tool) + 1]}) <= tools.index(tool):
                break

    def show(*words):
        return command("policy", "show", *words, "--store", store_address)

    assert show(digest(tool)[:8].upper()).out == forbidding(tool)
    file = {"digest": digest(tool), "key_name": None, "text": forbidding(tool)}
    assert show(digest(tool), "--json").json() == {"digest": digest(tool), "files": [file]}
    for prefix, why in ((digest(tool)[0], "several"), ("0" * 20, "No policy"), ("p.yaml", "not a digest")):
        assert (outcome := show(prefix)).status == 2 and why in outcome.err


def test_an_older_store_lists_its_policies_and_its_open_runs_keep_their_cost(store_address):
    with format_1.connect(format_1.make(store_address)) as old:
        old.execute("UPDATE runs SET cost_usd = 2, unpriced_calls = 1")
    with open_store(store_address) as store, store.read() as tx:
        kept = tx.execute("SELECT own_cost_usd, own_unpriced_calls FROM runs WHERE ended_at IS NULL").fetchall()
    assert kept == [(2, 1)]
    assert {(each["at"], each["change"]) for each in history(store_address)["changes"]} == {(None, "first used")}


def test_making_and_revoking_a_key_are_records_without_the_secret(store, store_address):
    secret = command("keys", "create", "support", "--role", "agent", "--store", store_address).out.strip()
    (key,) = command("keys", "list", "--store", store_address, "--json").json()
    assert [command("keys", "revoke", key["id"], "--store", store_address).status for _ in range(2)] == [0, 1]
    found = list(search(store, Filter(kinds=("key",))))
    assert [(each.name, each.verdict, each.body["key_id"], each.body["role"]) for each in found] == [
        ("support", did, key["id"], "agent") for did in ("created", "revoked")
    ]
    assert secret not in repr(found) and verify(store).ok


@pytest.mark.parametrize(
    ("pairs", "named"),
    [
        (["own.yaml"], "'own.yaml' is not KEY_NAME=FILE"),
        (["a=own.yaml", "a=own.yaml"], "'a' is given two files"),
        (["a=own.yaml", "a/b=own.yaml"], "told apart"),
        (["a=absent.yaml"], "absent.yaml: there is no such"),
        (["a=broken.yaml"], "broken.yaml:1"),
        (["team=own.yaml"], 'base.yaml:1: the id "team/x" is kept'),
    ],
)
def test_a_bad_flag_or_file_stops_serve_with_its_name(pairs, named):
    write("base.yaml", "rules: [{id: team/x, verdict: block}]"), write("own.yaml", "{}"), write("broken.yaml", BROKEN)
    outcome = command("serve", "--policy", "base.yaml", "--port", "0", *(f"--policy-for={pair}" for pair in pairs))
    assert outcome.status == 2 and named in outcome.err


@on_sqlite
def test_serve_takes_agents_files_and_reports_a_name_without_a_key(store_address, serve_command):
    secret = command("keys", "create", "support", "--role", "agent", "--store", store_address).out.strip()
    own = os.path.abspath(write("own.yaml", forbidding("a")))
    served = serve_command(flags=[f"--policy-for={name}={own}" for name in ("support", "Support")])
    (warning,) = [line for line in served.log.read_text().splitlines() if "Warning" in line]
    assert 'named "Support"' in warning and 'Did you mean "support"?' in warning
    assert [served.evaluate(tool_start("a", run_id=key[:5]), key).json()["verdict"] for key in (secret, "agent")] == [
        "block",
        "allow",
    ]
