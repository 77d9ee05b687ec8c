import json
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from openbox_governance.policy import (
    PolicyError,
    approvers,
    budgets,
    decisions,
    examples,
    load_policy,
    loading,
    rules,
    scalars,
    tools,
)
from openbox_governance.policy.redaction.reading import PLACES
from openbox_governance.policy.redaction.redactor import BUILT_IN

SCHEMA = json.loads(files("openbox_governance.policy").joinpath("schema.json").read_text())
FULL = Path(__file__).with_name("full.yaml").read_text(encoding="utf-8")


def test_the_schema_has_the_keys_and_words_of_the_loader():
    Draft7Validator.check_schema(SCHEMA)
    top, parts = SCHEMA["properties"], SCHEMA["definitions"]
    for names, known in [
        (top, loading.POLICY_KEYS),
        (top["budgets"]["properties"], budgets.BUDGETS),
        (top["tools"]["additionalProperties"]["properties"], tools.TOOL_KEYS),
        (top["prices"]["additionalProperties"]["properties"], budgets.PRICE_KEYS),
        (parts["rule"]["properties"], rules.RULE_KEYS),
        (parts["rule"]["properties"]["approvers"]["properties"], approvers.APPROVER_KEYS),
        (parts["limit"]["properties"], rules.LIMIT_KEYS),
        (parts["test"]["properties"], examples.TEST_KEYS),
        *((parts["test"]["properties"][name]["properties"], known) for name, known in decisions.FIELDS.items()),
        (parts["verdict"]["enum"], rules.VERDICTS),
        (parts["mode"]["enum"], rules.MODES),
        (parts["event"]["enum"], decisions.VARIABLES),
        (parts["kind"]["anyOf"][0]["enum"], BUILT_IN),
        (parts["place"]["enum"], PLACES),
    ]:
        assert set(names) == set(known)
    assert parts["duration"]["pattern"] == f"^{scalars.DURATION}$"


def test_the_schema_accepts_a_full_policy():
    assert list(Draft7Validator(SCHEMA).iter_errors(yaml.safe_load(FULL))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [(", max: 200", ""), ("24h", "24"), ("depth: 3", "depth: 1.5"), (", output: 0.6", ""), ("[record]", "[log]")],
)
def test_the_schema_and_the_loader_refuse_alike(old, new):
    policy = yaml.safe_load(FULL.replace(old, new))
    assert not Draft7Validator(SCHEMA).is_valid(policy)
    with pytest.raises(PolicyError):
        load_policy(policy)
