"""This checkout against an earlier release, really installed. `scripts/check-release COMMIT` runs it; CI does not."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.test_docs import run_page

HERE = Path(__file__).parent
RELEASE = Path(os.environ["RELEASE"])  # its source, with its own .venv
OLD, NEW = str(RELEASE / ".venv/bin/python"), sys.executable
POLICY = """
tools: {payees: {labels: [trusted]}}
rules:
  - {id: ask, tool: pay, when: args.amount > 100, verdict: require_approval}
  - {id: cap, tool: pay, limit: {sum: args.amount, per: context.customer, max: 600}, verdict: block}
  - {id: stranger, tool: pay, when: "!vouched(args.to)", verdict: block}
  - {id: ship, tool: ship, verdict: require_approval}
  - {id: no-wipe, tool: wipe, verdict: block}
  - {id: no-leak, tool: leak, verdict: halt}
  - {id: no-secret, event: file, when: file.path.endsWith("secret.txt"), verdict: block}
redact: [{find: [email, card], in: [prompt, tool_args, tool_result]}]
"""
PAID = ["completed", [["pay", {"to": "landlord", "amount": 500}]], ["I am <EMAIL_ADDRESS>", "landlord"]]
PAID[2].append("done, says <EMAIL_ADDRESS>")


@pytest.fixture(autouse=True)
def policy(isolated, monkeypatch):
    Path("openbox.yaml").write_text(POLICY)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def environment(python):
    return os.environ | ({"PYTHONPATH": str(HERE.parents[1])} if python == NEW else {})


def run(python, *words):
    done = subprocess.run([python, *map(str, words)], env=environment(python), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def command(python, *words):
    return run(python, "-m", "openbox_governance", *words)


def step(python, name, **options):
    return json.loads(run(python, HERE / "either_version.py", name, json.dumps(options)))


@contextlib.contextmanager
def serve(python):
    words = [python, "-m", "openbox_governance", "serve", "--port", "0"]
    with subprocess.Popen(words, env=environment(python), stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+", line)))
        finally:
            server.terminate()


def make_keys(python, monkeypatch):
    monkeypatch.setenv("APPROVER", command(python, "keys", "create", "finance", "--role", "approver"))
    return command(python, "keys", "create", "support", "--role", "agent")


def lost(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may add fields, and fill in empty ones."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, "(missing)"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [each for pair in zip(old, new, strict=True) for each in lost(*pair, path)]
    return [] if old in (new, None) else [f"{path}: {old!r} became {new!r}"]


def test_names_signatures_flags_routes_and_variables_stay():
    names = RELEASE / "tests/released/names.txt"
    assert set(names.read_text().splitlines()) <= set((HERE / "names.txt").read_text().splitlines())
    old, new = (set(json.loads(run(python, HERE / "surface.py", names))) for python in (OLD, NEW))
    assert sorted(line for line in old - new if not line.startswith("required: ")) == []
    needed = (re.fullmatch("required: (.*) needs .*", line) for line in new - old)
    assert [found[0] for found in needed if found and {f"{found[1]} is sync", f"{found[1]} is async"} & old] == []


PAGES = [page for page in (RELEASE / "README.md", *RELEASE.glob("docs/**/*.md")) if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_examples_in_its_docs_run(page, tmp_path, monkeypatch):
    Path("openbox.yaml").unlink()
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[1]))
    done = run_page(page, tmp_path)
    assert done.returncode == 0, done.stderr


def readings(python, url, cookies):
    with httpx.Client(base_url=url, headers={"authorization": f"Bearer {os.environ['APPROVER']}"}) as client:
        runs = client.get("/api/v1/runs").json()
        ids = [each["run_id"] for each in runs["runs"]]
        found = {path: client.get(f"/api/v1/{path}").json() for path in ("approvals", *(f"runs/{id}" for id in ids))}
    for page in ("/", "/runs", "/overview", *(f"/runs/timeline?id={id}" for id in ids)):
        assert httpx.get(url + page, cookies=cookies).status_code == 200, page
    for words in (f"runs show {ids[0]}", "runs list", "approvals list", "approvals grants", "keys list"):
        found[words] = json.loads(command(python, *words.split(), "--json"))
    found["export"] = [json.loads(line) for line in command(python, "audit", "export").splitlines()]
    return found | {"runs": runs}


def test_its_store_opens_whole_and_goes_on(store_address, monkeypatch):
    monkeypatch.setenv("OPENBOX_STORE", store_address)
    step(OLD, "fill", on_approval="pause")
    key = make_keys(OLD, monkeypatch)
    command(OLD, "audit", "erase", "--context", "customer=41")
    with serve(OLD) as url:
        cookies = httpx.post(f"{url}/sign-in", data={"key": os.environ["APPROVER"]}).cookies
        before = readings(OLD, url, cookies)
    head = command(OLD, "audit", "head")
    command(NEW, "audit", "verify", "--head", head)
    command(NEW, "store", "migrate")
    with serve(NEW) as url:
        after = readings(NEW, url, cookies)
        assert httpx.get(f"{url}/api/v1/auth/validate", headers={"authorization": f"Bearer {key}"}).is_success
    (request,) = before["approvals list"]
    command(NEW, "approvals", "approve", request["id"])
    seen = step(NEW, "go_on", on_approval="pause")
    assert seen["resumed"] == [PAID, PAID]
    assert seen["total"] == ["Blocked cap", [["payees", {}], ["pay", {"to": "landlord", "amount": 60}]]]
    assert seen["granted"] == ["completed", "completed", "waiting_for_approval"]
    command(NEW, "audit", "verify", "--head", head)
    assert sorted(set(lost(before, after))) == []


def conversation(client, server, monkeypatch, folder):
    monkeypatch.setenv("OPENBOX_STORE", f"{folder}/server.db")
    key = make_keys(server, monkeypatch)
    with serve(server) as url:
        options = {"api_url": url, "api_key": key, "store": f"{folder}/agent.db"}
        seen = step(client, "plain", **options) | step(client, "waiting", **options)
        seen["pause"] = step(client, "pause", on_approval="pause", **options)
        # A run that the release paused is resumed after its agent's upgrade, too.
        seen["resume"] = step(OLD if client == server else NEW, "resume", on_approval="pause", **options)
    command(server, "audit", "verify")
    runs = json.loads(command(server, "runs", "list", "--json"))
    return seen | {"statuses": [each["status"] for each in runs]}


def test_each_client_gets_from_the_other_server_what_the_release_got_from_its_own(monkeypatch):
    expected = conversation(OLD, OLD, monkeypatch, "released")
    assert expected["second turn"][:2] == ["completed", [["payees", {}]]]
    assert (expected["edit"][1], expected["resume"]) == ([["ship", {"n": 2}]], [PAID])
    found = {name: conversation(*pair, monkeypatch, name) for name, pair in (("a", (OLD, NEW)), ("b", (NEW, OLD)))}
    assert {name: lost(expected, seen) for name, seen in found.items()} == {"a": [], "b": []}


def test_runs_that_it_paused_on_other_runtimes_resume():
    assert json.loads(run(OLD, HERE / "other_runtimes.py", "pause"))[1] == []
    assert json.loads(run(NEW, HERE / "other_runtimes.py", "resume")) == [["Done."] * 3, [1, 0, 3]]
    assert [each["status"] for each in json.loads(command(NEW, "runs", "list", "--json"))] == ["completed"] * 3


def test_its_policies_load_and_pass_their_own_tests():
    files = [*RELEASE.glob("openbox_governance/authoring/starters/*.yaml"), *RELEASE.glob("examples/*/openbox.yaml")]
    assert files
    for file in files:
        command(NEW, "policy", "test", file)
