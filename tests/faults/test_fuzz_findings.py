"""What fuzz/run.py has found, and its near relatives."""

import pytest

from openbox_governance.policy import PolicyError, load_policy, load_policy_text


def test_a_lone_surrogate_in_a_policy_is_a_policy_error_with_its_line():
    with pytest.raises(PolicyError, match=r":2: .*U\+DCA0"):
        load_policy_text("version: 1\ndefault: \udca0")


def test_an_escaped_lone_surrogate_is_a_policy_error():
    with pytest.raises(PolicyError):
        load_policy_text('default: "\\udca0"')


def test_a_lone_surrogate_in_a_mapping_is_a_policy_error():
    with pytest.raises(PolicyError):
        load_policy({"rules": [{"id": "r", "tool": "a", "verdict": "block", "reason": "\udca0"}]})
