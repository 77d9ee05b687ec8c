version: 1
mode: enforce
default: allow
fold_repeats: true
patterns:
  shipping: [^git push, ^npm publish]
tools:
  lookup_*: {labels: [private]}
  read_web_page: {labels: [untrusted]}
rules:
  - id: big-refund
    tool: issue_refund
    when: args.amount > 100
    verdict: require_approval
    expires: 1h30m
    reason: Refunds over 100 € need a person.
  - id: no-leak
    tool: send_email
    after: [private, untrusted]
    when: '!args.to.endsWith("@example.com")'
    verdict: block
  - id: daily-cap
    tool: issue_refund
    limit: {sum: args.amount, per: context.customer_id, window: 24h, max: 200}
    verdict: block
  - id: known-hosts
    event: http
    when: http.host != "api.example.com"
    verdict: block
    mode: shadow
require_context: [session_id]
budgets: {tokens: 50000, tool_calls: 40, model_calls: 20, cost_usd: 1.0, seconds: 600, depth: 3}
prices:
  small-*: {input: 0.15, output: 0.6}
redact:
  - find: [email, card, {name: badge, pattern: 'EMP-[0-9]{6}'}]
    in: [record]
tests:
  - name: a big refund waits
    tool: issue_refund
    args: {amount: 100.5}
    context: &chat {session_id: s, customer_id: 42}
    expect: require_approval
    rule: big-refund
  - {name: text is no amount, tool: issue_refund, args: {amount: "5"}, context: *chat, expect: block}
  - {name: the cap, tool: issue_refund, args: {amount: 60}, context: *chat, spent: {daily-cap: 150}, expect: block}
  - {name: mail, tool: send_email, args: {to: a@b.test}, context: *chat, after: [], expect: allow, rule: default}
  - {name: a leak, tool: send_email, args: {to: a@b.test}, context: *chat, after: lookup_order, expect: block}
  - {name: hosts, event: http, http: {host: b.test}, context: *chat, expect: allow, shadow: block, rule: known-hosts}
  - {name: tokens, event: model, run: {tokens: 50001}, context: *chat, expect: halt, rule: budgets.tokens}
  - {name: no session, event: prompt, prompt: Hello, expect: block, rule: require_context}
