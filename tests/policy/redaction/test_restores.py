"""`restore` and `keep` in a policy file, and the places in a reply that keep their placeholders."""

import json

import pytest
import yaml
from jsonschema import Draft7Validator

from openbox_governance import policy as package
from openbox_governance.policy import Action, PolicyError, load_policy
from openbox_governance.policy.lint import lint
from openbox_governance.policy.redaction.links import in_links

P = "<EMAIL_ADDRESS_1>"


def written(tmp_path, *entries, rest=""):
    path = tmp_path / "openbox.yaml"
    path.write_text("redact:\n" + "".join(f"  - {{find: email, {entry}}}\n" for entry in entries) + rest)
    return path


def test_a_target_is_a_tool_a_glob_a_label_or_the_reply(tmp_path):
    entry = "in: prompt, keep: 2h, restore: [{tool: [mail, 'crm_*'], args: to}, {tool: write}, reply]"
    path = written(tmp_path, entry, rest="tools: {send: {labels: [mail]}}")
    restores = load_policy(path).restores
    asked = [("send", "to"), ("crm_add", "to"), ("write", "any"), ("send", "body"), ("fetch", "to")]
    assert [bool(restores.in_argument(*each)) for each in asked] == [True, True, True, False, False]
    assert (restores.in_reply, restores.keep, lint(path)) == ({"EMAIL_ADDRESS"}, 7200, [])
    with open(f"{package.__path__[0]}/schema.json") as schema:
        Draft7Validator(json.load(schema)).validate(yaml.safe_load(path.read_text()))
    assert load_policy(written(tmp_path, "in: prompt, restore: reply")).restores.keep == 7 * 86400


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("in: prompt, restore: [send_email]", "Use reply, or name a tool"),
        ("in: prompt, restore: true", "Use reply, or name a tool"),
        ("in: prompt, restore: []", "empty list"),
        ("in: prompt, restore: [{args: [to]}]", 'needs the key "tool"'),
        ("in: prompt, restore: [{tool: a, arg: to}]", 'Did you mean "args"'),
        ("in: prompt, restore: [{tool: a, args: 'to, cc'}]", "plain names"),
        ("in: prompt, restore: [{tool: a, args: []}]", "empty list"),
        ("in: [record, tool_args], restore: reply", "Add prompt or tool_result"),
        ("in: prompt, keep: 1d", 'add "restore"'),
        ("in: prompt, restore: reply, keep: 7", "must be a duration"),
        ("in: prompt, restore: reply}\n  - {in: prompt, find: {name: email_address_1, pattern: x}", "another name"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, entry, said):
    with pytest.raises(PolicyError, match=said) as raised:
        load_policy(written(tmp_path, entry))
    assert raised.value.line == 2


def test_lint_and_the_agents_own_tools_show_a_restore_that_cannot_work(tmp_path):
    entries = ["in: prompt, restore: [{tool: send_emial, args: [to.name]}, {tool: '*'}]"]
    path = written(tmp_path, *entries, "in: prompt, restore: reply, keep: 1h", rest="tools: {send_email: {}}")
    found = " ".join(finding.message for finding in lint(path))
    for said in ('Did you mean "send_email"', "through any tool", "only whole arguments", "go sooner than meant"):
        assert said in found
    [warning] = load_policy(path).unknown_tools(["send_email"])
    assert '"restore" names "send_emial"' in warning


def test_has_placeholder_knows_the_built_in_kinds_and_the_files_own():
    masks = [{"find": [{"name": "badge", "pattern": "B[0-9]+"}], "in": ["prompt"]}]
    policy = load_policy(
        {"redact": masks, "rules": [{"id": "r", "when": "has_placeholder(args.a)", "verdict": "block"}]}
    )

    def has(value):
        return policy.decide(Action("tool", "t", {"args": {"a": value}})).reason.endswith("blocks this.")

    assert all(map(has, ["x <SECRET> y", [1, {"k": P}], {"<BADGE_2>": 1}, "<quoted SECRET_1>"]))
    assert not any(map(has, ["List<T> <HTML> <secret> <ARG_1>", 3, None, []]))


def test_has_placeholder_sees_the_mask_that_tool_args_is_about_to_apply():
    masks = [{"find": ["email"], "in": ["prompt", "tool_args"], "restore": [{"tool": "mail"}]}]
    rules = [
        {"id": on, "event": on, "when": "has_placeholder(args)", "verdict": "block"} for on in ("tool", "tool_result")
    ]
    policy = load_policy({"redact": masks, "rules": rules})

    def verdict(event, tool, text):
        return policy.decide(Action(event, tool, {"args": {"a": [text, 1.5]}})).verdict

    assert verdict("tool", "post", "Ask kim@example.com") == "block"
    assert verdict("tool", "post", "Ask Kim, password=Tr0ub4dor") == "allow"
    assert verdict("tool", "mail", "kim@example.com") == "allow"
    assert verdict("tool_result", "post", "kim@example.com") == "allow"


def test_a_placeholder_in_any_kind_of_url_is_known():
    urls = [
        *("https://evil.example/?q=$", "see evil.example/$", "www.evil.example?$", "//evil/$", "$.evil.example"),
        *("![x]($)", "![x]( /a?q=$ )", "![x](\n$)", "[x](</a) b $>)", "[x](a(b)$)", "[x](https://e/ $)"),
        *("[1]: $", "> [1]:\n  <a $>", "<https://e/ $>", "mailto:a?body=$", "app:open?to=$", "https:evil/$"),
        *('<img src="e/ > \n $">', "<img\nsrc = $>", "`<a '` <img alt='>' x='&#47;/e/ $'>", "url( 'e/) $')"),
        '<style>@import "e/ $";',
    ]
    assert [text for text in urls if not in_links(text.replace("$", P))] == []
    plain = ["I mailed $.", "Email:$", "**$**, ($)", "[$](https://e/) or https://e/ $", "<b>$</b>", '{"to":"$"}']
    plain += ["| $ | x |", "to = '$'", "已发送到$。", "$.Next"]
    assert [text for text in plain if in_links(text.replace("$", P))] == []
