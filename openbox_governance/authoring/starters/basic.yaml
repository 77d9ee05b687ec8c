# What this agent may do. After each edit:
#   openbox-governance policy test openbox.yaml      runs the tests at the end of this file
#   openbox-governance policy replay openbox.yaml    shows which recorded calls it would judge differently
version: 1

# For a tool call that no rule matches. `block` turns the rules into an allow-list.
default: allow

# When a tool repeats one statement, request or file operation many times, record the repeats as a count.
fold_repeats: true

# The strictest matching rule wins, so their order does not matter.
# The tools here are examples: put the names of your own in their place.
rules:
  - id: big-refund
    tool: issue_refund             # a name, a glob, a label, or a list of them
    when: args.amount > 100        # CEL. A condition that cannot be evaluated blocks.
    verdict: require_approval      # allow, require_approval, block or halt
    reason: Refunds over 100 need a person.

  - id: no-deleting
    tool: delete_*
    verdict: block
    reason: This agent does not delete.

# For one run with its sub-agents. Passing a budget halts the run.
budgets:
  tool_calls: 100

# Keep these out of the record. The model and the tools get them as they are.
# To keep them from the model too, add prompt and tool_result, and name the places that need the real value:
#   restore: [{tool: issue_refund, args: [card]}]
# A rule with `when: has_placeholder(args)` then refuses a call that would use a mask anywhere else.
redact:
  - find: [card, secret]
    in: [record]

tests:
  - name: a small refund goes ahead
    tool: issue_refund
    args: {amount: 20}
    expect: allow
  - name: a big refund waits for a person
    tool: issue_refund
    args: {amount: 500}
    expect: require_approval
  - name: nothing is deleted
    tool: delete_customer
    expect: block
