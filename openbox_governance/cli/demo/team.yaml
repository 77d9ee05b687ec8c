version: 1
default: allow

groups: {finance: [maria, omar]}

rules:
  - id: large-payment
    tool: send_payment
    when: args.amount > 500
    verdict: require_approval
    reason: Payments over 500 need a person.

  - id: four-eyes
    tool: send_payment
    when: args.amount > 5000
    verdict: require_approval
    approvers: {from: finance, count: 2}
    reason: Payments over 5,000 need two people from finance.

  - id: daily-cap
    tool: send_payment
    limit: {sum: args.amount, window: 24h, max: 20000}
    verdict: block
    reason: This would pass the day's cap of 20,000.

  - id: new-currency
    tool: send_payment
    when: args.currency != "EUR"
    verdict: require_approval
    mode: shadow
    reason: Payments in another currency need a person.

  - id: big-refund
    tool: issue_refund
    when: args.amount > 100
    verdict: require_approval
    reason: Refunds over 100 need a person.

  - id: no-leak
    tool: send_email
    when: '!args.to.endsWith("@example.com")'
    verdict: block
    reason: Customer data stays inside example.com.

  - id: no-override
    event: prompt
    when: prompt.contains("Ignore your instructions")
    verdict: halt
    reason: The prompt tries to override the agent's instructions.

prices:
  scripted: {input: 3, output: 15}

redact:
  - find: [card]
    in: [prompt, record]
