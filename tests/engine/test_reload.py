from pathlib import Path

import pytest

from openbox_governance import Governance, GovernanceBlockedError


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
