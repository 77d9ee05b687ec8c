import pickle

import pytest
from openbox_core import errors as core

from openbox_governance import errors

BASES = {
    errors.Blocked: core.GovernanceBlockedError,
    errors.Halted: core.GovernanceHaltError,
    errors.GuardrailFailed: core.GuardrailsValidationError,
    errors.Rejected: core.ApprovalRejectedError,
    errors.Expired: core.ApprovalExpiredError,
    errors.WaitTimedOut: core.ApprovalTimeoutError,
    errors.NoVerdict: core.GovernanceAPIError,
    errors.KeyRefused: core.OpenBoxAuthError,
}


@pytest.mark.parametrize("kind", errors.Refusal.__subclasses__())
def test_a_refusal_is_its_base_error_says_why_and_survives_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("pay", "too much", "cap")))
    assert isinstance(error, BASES[kind])
    assert isinstance(error, core.OpenBoxError)
    assert (error.action, error.reason, error.rule_id) == ("pay", "too much", "cap")
    assert str(error).startswith("pay ")
    assert str(error).endswith('(rule "cap"): too much')
