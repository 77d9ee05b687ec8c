import re

import jsonschema
import pytest

from openbox_governance.approvals import Approvals
from openbox_governance.engine import Engine, LivePolicy
from openbox_governance.server import api, checkpoints, console, create_app, protocol, reference, sharing
from openbox_governance.store import keys, open_store, runs
from tests.serving import event, tool_start

ASK = {"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]}
FREEZE = {"tool": "wipe", "reason": "It is broken."}
READERS = {"approver", "auditor"}
EVERYONE = {*READERS, "viewer"}
ALLOWED = {
    ("GET", "/api/v1/auth/validate"): {"agent"},
    ("POST", "/api/v1/governance/evaluate"): {"agent"},
    ("POST", "/api/v1/governance/batch"): {"agent"},
    ("POST", "/api/v1/governance/approval"): {"agent"},
    ("POST", "/api/v1/checkpoints/save"): {"agent"},
    ("POST", "/api/v1/checkpoints/claim"): {"agent"},
    ("POST", "/api/v1/checkpoints/hold"): {"agent"},
    ("POST", "/api/v1/checkpoints/find"): {"agent"},
    ("POST", "/api/v1/checkpoints/resumable"): {"agent"},
    ("POST", "/api/v1/policy/shared"): {"agent"},
    ("GET", "/metrics"): EVERYONE,
    ("GET", "/api/v1/approvals"): READERS,
    ("GET", "/api/v1/approvals/history"): READERS,
    ("GET", "/api/v1/approvals/{id}"): READERS,
    ("POST", "/api/v1/approvals/{id}/{decision}"): {"approver"},
    ("GET", "/api/v1/runs"): READERS,
    ("GET", "/api/v1/runs/{id}"): READERS,
    ("POST", "/api/v1/runs/{id}/stop"): {"approver"},
    ("GET", "/api/v1/records"): {"auditor"},
    ("GET", "/api/v1/freezes"): READERS,
    ("POST", "/api/v1/freezes"): {"approver"},
    ("POST", "/api/v1/freezes/{id}/lift"): {"approver"},
}
# Anyone else gets a 200 that refuses, which test_agent_hooks.py checks.
HOOKS = {("POST", "/api/v1/hooks/claude-code"): {"agent"}}
# These take a console session, which an agent's key cannot open. To anyone else, "/" is the protocol's health check.
CONSOLE = {
    ("GET", "/"): EVERYONE,
    ("GET", "/requests/{id}"): EVERYONE,
    ("POST", "/approvals/{id}/{decision}"): {"approver"},
    ("POST", "/grants/{id}/revoke"): {"approver"},
    ("GET", "/runs"): EVERYONE,
    ("GET", "/runs/timeline"): EVERYONE,
    ("POST", "/runs/stop"): {"approver"},
    ("GET", "/overview"): EVERYONE,
    ("POST", "/overview"): EVERYONE,
    ("GET", "/history"): EVERYONE,
    ("GET", "/grants"): EVERYONE,
    ("GET", "/agents"): EVERYONE,
    ("GET", "/agents/freeze"): {"approver"},
    ("POST", "/agents/freeze"): {"approver"},
    ("GET", "/agents/freezes/{id}"): EVERYONE,
    ("POST", "/agents/freezes/{id}/lift"): {"approver"},
    ("GET", "/policy"): EVERYONE,
    ("POST", "/sign-out"): EVERYONE,
}
OTHERS = {
    ("POST", "/sign-in"): EVERYONE,
    ("GET", "/openapi.json"): set(keys.ROLES),
    ("GET", "/docs"): set(keys.ROLES),
    ("GET", "/health"): {None, *keys.ROLES},
}
# With single sign-on these take no key, since they are the way in. Without it, they are not routes.
SINGLE_SIGN_ON = {("GET", "/sign-in/start"), ("GET", "/sign-in/callback")}
CHECKPOINT_BODIES = {
    "save": {"run_id": "run", "token": "a" * 32, "state": "{}", "marks": {"request": ["mark"]}},
    "claim": {"run_id": "run", "token": "b" * 32},
    "hold": {"run_id": "run", "token": "b" * 32, "step": "renew"},
    "find": {"marks": ["mark"]},
}


def operations(routes):
    return {(method, route.path_format) for route in routes for method in route.methods - {"HEAD"}}


def test_every_route_that_the_server_has_is_in_a_table_of_roles():
    with open_store(":memory:") as store:
        routes = create_app(Engine(LivePolicy({}), store)).routes
    assert operations(routes) == {*ALLOWED, *HOOKS, *CONSOLE, *OTHERS, *SINGLE_SIGN_ON}, (
        "Say here which roles may use it."
    )


@pytest.mark.only_on("sqlite", "roles are checked above the store")
@pytest.mark.parametrize("role", [None, *keys.ROLES])
def test_each_console_route_answers_only_its_roles(serving, role):
    served = serving(ASK)
    served.evaluate(tool_start("refund"))
    ids = {
        "approvals": served.waiting()["id"],
        "requests": served.waiting()["id"],
        "grants": Approvals(served.store).grant(by="a", rule="x", duration=9).id,
        "agents": served.post("/api/v1/freezes", json=FREEZE).json()["id"],
    }
    for (method, path), roles in OTHERS.items():
        reply = served.ask(method, path, role, data={"key": served.key.get(role, "")})
        assert (reply.status_code < 400) == (role in roles), path
        served.http.cookies.clear()
    # The key is sent along throughout, and must not stand in for a session.
    served.post("/sign-in", None, data={"key": served.key.get(role, "")})
    token = re.search(r'name="csrf" value="(\w+)"', served.get("/docs", None).text)
    for (method, path), roles in CONSOLE.items():
        url = path.format(id=ids.get(path.split("/")[1]), decision="approve")
        sent = {"params": {"id": "run"}, "data": {"csrf": token and token[1]}, "headers": {"accept": "text/html"}}
        sent["data"] |= FREEZE if path == "/agents/freeze" else {}
        expected = {"GET": 200, "POST": 303}[method] if role in roles else 403 if role in EVERYONE else 401
        assert served.ask(method, url, role, **sent).status_code == expected, path


def test_the_document_has_every_route_with_its_roles():
    assert operations([*protocol.ROUTES, *api.ROUTES, *checkpoints.ROUTES, *sharing.ROUTES]) == ALLOWED.keys()
    paths = reference.document()["paths"]
    written = {(method.upper(), path): set(op["x-roles"]) for path in paths for method, op in paths[path].items()}
    assert written == ALLOWED | HOOKS | {("GET", "/health"): set(), ("GET", "/"): set()}


def test_each_route_answers_only_its_roles_and_as_documented(serving):
    served, document = serving(ASK, share_policy=True), reference.document()
    revoked = [served.new_key("gone", role) for role in keys.ROLES]
    for secret in revoked:
        assert served.get("/openapi.json", secret).status_code == 200  # so that a cache would hold it
        served.revoke(secret)
    served.evaluate(tool_start("refund"))
    ids = {"approvals": served.waiting()["id"], "freezes": served.post("/api/v1/freezes", json=FREEZE).json()["id"]}
    for (method, path), roles in ALLOWED.items():
        url = path.format(id=ids.get(path.removeprefix("/api/v1/").split("/")[0], "run"), decision="approve")
        body = tool_start("refund") if "governance" in path else FREEZE if path.endswith("freezes") else {}
        body = {"events": [body]} if path.endswith("batch") else body
        body = CHECKPOINT_BODIES.get(path.rpartition("/")[2], body)
        for key in (None, "obx_live_wrong", *revoked, *keys.ROLES):
            reply = served.ask(method, url, key, json=body)
            assert reply.status_code == (200 if key in roles else 403 if key in keys.ROLES else 401), (url, key)
            said = document["paths"][path][method.lower()]["responses"]["200" if key in roles else "default"]
            kind = reply.headers["content-type"].partition(";")[0]
            schema = said["content"][kind]["schema"] | {"components": document["components"]}
            jsonschema.Draft202012Validator(schema).validate(reply.text if kind == "text/plain" else reply.json())


def test_only_health_answers_without_a_key(serving):
    served = serving()
    known = {*ALLOWED, *operations([*console.ROUTES, *reference.ROUTES])}
    for path in {re.sub(r"{\w+}", "x", path) for _, path in known} | {"/nowhere", "/health/", "/api/v1/approvals/"}:
        for method in ("GET", "POST", "DELETE"):
            for key in (None, "obx_live_wrong"):
                status = 200 if (method, path) == ("GET", "/") else 401  # the protocol's health check
                assert served.ask(method, path, key).status_code == status, (method, path, key)
    assert served.get("/health", None).json() == {"status": "ok"}
    assert served.get("/nowhere").json()["code"] == "not_found"
    wrong = served.get("/api/v1/governance/evaluate")
    assert (wrong.status_code, wrong.json()["code"], wrong.headers["allow"]) == (405, "method_not_allowed", "POST")


@pytest.mark.parametrize("key", ["agent", None])
def test_the_reference_takes_a_key_or_a_session_and_loads_nothing_from_outside(serving, key):
    served = serving()
    if key is None:
        served.post("/sign-in", None, data={"key": served.key["auditor"]})
    paths, page = served.get("/openapi.json", key).json()["paths"], served.get("/docs", key)
    assert all(path in page.text.replace("<wbr>", "") for path in paths)
    assert not re.search(r'(src|href)="(\w+:)?//', page.text)
    assert "default-src 'none'" in page.headers["content-security-policy"]


def test_an_agent_cannot_write_poll_or_join_the_run_of_another(serving):
    served = serving(ASK)
    other = served.new_key("other", "agent")
    served.evaluate(tool_start("refund"))
    before = served.get("/api/v1/runs/run").json()
    for sent in (tool_start("refund"), tool_start("x", activity_id="new"), event("WorkflowCompleted")):
        assert served.evaluate(sent, other).status_code == 403
    assert served.poll("run", "call", other).status_code == 403
    assert served.get("/api/v1/runs/run", other).status_code == 403
    for run_id, claim in (("a", {"parent_workflow_id": "run"}), ("b", {"metadata": {"parent_run_id": "run"}})):
        served.evaluate(event("WorkflowStarted", run_id, **claim), other)
        with served.store.read() as tx:
            assert runs.find(tx, run_id).parent_id is None
    assert served.get("/api/v1/runs/run").json() == before
    assert served.poll("run", "call", served.new_key("agent", "agent")).json()["action"] == "require_approval"


def test_agents_share_neither_the_facts_nor_the_grants_of_a_session(serving):
    served = serving({"rules": [*ASK["rules"], {"id": "leak", "tool": "send", "after": "read", "verdict": "block"}]})
    other = served.new_key("other", "agent")

    def verdict(tool, run_id, key="agent"):
        return served.evaluate(tool_start(tool, {}, run_id, tool, session_id="chat"), key).json()["verdict"]

    verdict("read", "first")
    verdict("refund", "first")
    served.post(f"/api/v1/approvals/{served.waiting()['id']}/approve", json={"grant": "rule"})
    assert [verdict(tool, "second") for tool in ("send", "refund")] == ["block", "allow"]
    assert [verdict(tool, "third", other) for tool in ("send", "refund")] == ["allow", "require_approval"]


def test_an_auditor_sees_no_real_arguments(serving):
    served = serving(ASK | {"redact": [{"find": ["email"], "in": ["record"]}]})
    served.evaluate(tool_start("refund", {"to": "ada@example.com"}))
    assert served.waiting()["args"] == {"to": "ada@example.com"}
    for path in ("/api/v1/approvals", "/api/v1/runs/run"):
        shown = served.get(path, "auditor").text
        assert "refund" in shown and "ada@" not in shown
