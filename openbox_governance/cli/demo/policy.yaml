version: 1
default: allow
rules:
  - id: no-leak
    tool: send_email
    when: '!args.to.endsWith("@example.com")'
    verdict: block
    reason: Customer data stays inside example.com.
  - id: big-refund
    tool: issue_refund
    when: args.amount > 100
    verdict: require_approval
    reason: Refunds over 100 need a person.
