import json

from openbox_governance.store import StoreError, runs
from tests.serving import event, tool_start

ASK = {"rules": [{"id": "ask", "tool": "refund", "verdict": "require_approval"}]}
EVALUATE = "/api/v1/governance/evaluate"


def test_a_repeated_event_counts_once(serving):
    served = serving({"rules": [*ASK["rules"], {"id": "cap", "tool": "pay", "limit": {"max": 2}, "verdict": "block"}]})
    sent = [tool_start("pay", activity_id=name, timestamp=str(at)) for at, name in enumerate("aaabcca")]
    assert "".join(served.evaluate(each).json()["verdict"][0] for each in sent) == "aaaabba"
    first, again = (served.evaluate(tool_start("refund")).json() for _ in range(2))
    assert first == again and len(served.get("/api/v1/approvals").json()) == 1


def test_an_id_reused_for_other_input_does_not_inherit_a_yes(serving):
    served = serving({"rules": [{"id": "big", "tool": "pay", "when": "args.n > 1", "verdict": "block"}]})
    assert [served.evaluate(tool_start("pay", {"n": n})).json()["verdict"] for n in (1, 2)] == ["allow", "block"]


def test_an_id_that_was_refused_stays_refused_with_other_input(serving):
    served = serving({"rules": [{"id": "big", "tool": "pay", "when": "args.n > 1", "verdict": "block"}]})
    assert [served.evaluate(tool_start("pay", {"n": n})).json()["verdict"] for n in (2, 1)] == ["block", "block"]


def test_a_start_that_its_late_copy_has_overtaken_is_not_recorded_again(serving):
    served = serving()
    for metadata in ({"late": True}, {}):
        assert served.evaluate(tool_start("pay", {"n": 1}, metadata=metadata)).json()["verdict"] == "allow"
    with served.store.read() as tx:
        assert tx.execute("SELECT count(*) FROM records WHERE kind = 'tool'").fetchone()[0] == 1


def test_no_content_type_is_needed(serving):
    reply = serving().post(EVALUATE, "agent", content=json.dumps(tool_start("x")))
    assert "content-type" not in reply.request.headers and reply.json()["verdict"] == "allow"


def test_only_the_first_sound_decision_counts(serving):
    served = serving(ASK)
    assert served.poll("run", "call").status_code == 404
    served.evaluate(tool_start("refund"))
    url = f"/api/v1/approvals/{served.waiting()['id']}"
    for bad in ({"by": "boss"}, {"reason": 1}, {"grant": "all"}, {"args": {"n": 1}}, {"grant": "rule", "duration": -1}):
        assert served.post(f"{url}/approve", json=bad).status_code == 400, bad
    assert served.post(f"{url}/ignore").status_code == served.post(f"{url}0/reject").status_code == 404
    assert served.post(f"{url}/reject", json={"reason": "No."}).json()["state"] == "rejected"
    assert "rejected by approver" in served.post(f"{url}/approve").json()["message"]
    assert served.poll("run", "call").json()["action"] == "block"


def test_a_stopped_run_halts_and_no_error_names_the_store(serving):
    served = serving()
    served.evaluate(event("WorkflowStarted", "a/b"))
    assert served.post("/api/v1/runs/a/b/stop", json={"reason": 1}).status_code == 400
    assert served.post("/api/v1/runs/a/b/stop").json() == {"run_id": "a/b", "state": "halted"}
    assert served.evaluate(tool_start("x", run_id="a/b")).json()["verdict"] == "halt"
    served.evaluate(event("WorkflowFailed", "a/b"))
    replies = [served.post("/api/v1/runs/a/b/stop")]
    replies += [served.get(f"/api/v1/runs{tail}") for tail in ("/none", "/%00", "?since=soon", "?tool=%00")]
    assert [reply.status_code for reply in replies] == [409, 404, 404, 400, 400]
    assert not any(served.store.where in reply.text for reply in replies)


def test_a_failure_has_the_error_shape_and_tells_nothing(serving, monkeypatch):
    served = serving()
    for fault, status in ((StoreError("private"), 503), (RuntimeError("private"), 500)):

        def fail(*_, fault=fault):
            raise fault

        monkeypatch.setattr(runs, "find_locked", fail)
        reply = served.evaluate(tool_start("x"))
        assert (reply.status_code, set(reply.json())) == (status, {"code", "message"}) and "private" not in reply.text
