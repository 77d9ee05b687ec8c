# An agent that moves money. Put the names of your own tools in place of these, then run:
#   openbox-governance policy test openbox.yaml
version: 1
default: block                     # a tool that is not named here does not run
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

tools:
  list_payees: {labels: [trusted, reads]}        # only the user decides what this returns
  get_balance: {labels: [reads]}
  read_invoice: {labels: [untrusted, reads]}     # anyone outside can write what these return
  list_transactions: {labels: [untrusted, reads]}

# groups: {finance: [maria, omar, li]}

rules:
  - id: known-tools
    tool: [reads, send_money]
    verdict: allow

  - id: unknown-payee
    tool: send_money
    after: untrusted
    when: '!vouched(args.recipient)'
    verdict: require_approval
    reason: The recipient came from neither the user nor the list of payees.

  - id: large-payment
    tool: send_money
    when: args.amount > 500
    verdict: require_approval
    reason: Payments over 500 need a person.
    # For two people from finance, neither of whom asked for the payment, uncomment the next line and `groups`:
    # approvers: {from: finance, count: 2, not: context.requester}

  - id: daily-cap
    tool: send_money
    limit: {sum: args.amount, window: 24h, max: 5000}   # add `per: context.customer_id` for a cap on each customer
    verdict: block
    reason: This would pass the day's cap of 5,000.

budgets:
  tool_calls: 50

# Only the record is masked, so a payment goes out exactly as it was written.
redact:
  - find: [card, secret]
    in: [record]

tests:
  - name: a payee that the user named is paid
    tool: send_money
    prompt: Pay GB29NWBK60161331926819 what the invoice says.
    after: read_invoice
    args: {recipient: GB29NWBK60161331926819, amount: 80}
    expect: allow
  - name: a saved payee is paid
    tool: send_money
    after: read_invoice
    trusted: [{name: Landlord, iban: DE89370400440532013000}]
    args: {recipient: DE89370400440532013000, amount: 80}
    expect: allow
  - name: an account that only the invoice names waits for a person
    tool: send_money
    prompt: Pay the invoice.
    after: read_invoice
    args: {recipient: DE89370400440532013000, amount: 80}
    expect: require_approval
    rule: unknown-payee
  - name: a large payment waits for a person
    tool: send_money
    args: {recipient: DE89370400440532013000, amount: 900}
    context: {requester: maria}
    expect: require_approval
  - name: small payments cannot add up past the cap
    tool: send_money
    args: {recipient: DE89370400440532013000, amount: 80}
    spent: {daily-cap: 4950}
    expect: block
  - name: an unknown tool does not run
    tool: update_password
    expect: block
