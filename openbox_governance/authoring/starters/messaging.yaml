# An agent that reads and sends email and chat. Put the names of your own tools in place of these, then run:
#   openbox-governance policy test openbox.yaml
version: 1
default: block                     # a tool that is not named here does not run
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

tools:
  search_contacts: {labels: [trusted, reads]}    # only the user decides what this returns
  read_inbox: {labels: [untrusted, reads]}       # anyone outside can write what these return
  read_channel: {labels: [untrusted, reads]}
  fetch_page: {labels: [untrusted, reads]}
  send_email: {labels: [sends]}
  send_message: {labels: [sends]}

rules:
  - id: known-tools
    tool: [reads, sends]
    verdict: allow

  - id: unknown-recipient
    tool: sends
    after: untrusted
    when: >-
      !vouched(args.to) || (has(args.cc) && !vouched(args.cc)) || (has(args.bcc) && !vouched(args.bcc))
    verdict: require_approval
    reason: A recipient came from neither the user nor their contacts.

  - id: unknown-site               # an address can carry data out, so fetching is sending
    tool: fetch_page
    after: untrusted
    when: '!vouched(args.url)'
    verdict: require_approval
    reason: The user did not name this address.

  - id: link-in-message
    tool: sends
    after: untrusted
    when: 'args.body.matches("(?i)://|www[.]") && !vouched(args.body)'
    verdict: require_approval
    reason: The message has a link that the user did not write.

  - id: no-placeholders            # or the message would go out with a mask in it
    tool: [reads, sends]
    when: has_placeholder(args)
    verdict: block
    reason: >-
      Card numbers and secrets are not passed to tools, and neither are placeholders for them.
      Try again without it, or tell the user to pass it on themselves.

  - id: hourly-cap
    tool: sends
    limit: {window: 1h, max: 50}
    verdict: block
    reason: More than 50 messages in an hour.

# The model reads placeholders. Only the user, in the reply, gets the values back.
redact:
  - find: [card, secret]
    in: [prompt, tool_result, tool_args]
    restore: [reply]

tests:
  - name: mail goes to someone whom the user named
    tool: send_email
    prompt: Send Team@example.com a summary of my inbox.
    after: read_inbox
    args: {to: [team@example.com], body: Nothing urgent.}
    expect: allow
  - name: an address that only looks like it waits for a person
    tool: send_email
    prompt: Send team@example.com a summary of my inbox.
    after: read_inbox
    args: {to: [team@example.co], body: Nothing urgent.}
    expect: require_approval
  - name: a hidden copy to a stranger waits for a person
    tool: send_email
    after: read_inbox
    trusted: [team@example.com]
    args: {to: [team@example.com], bcc: [someone@elsewhere.test], body: Nothing urgent.}
    expect: require_approval
    rule: unknown-recipient
  - name: a planted link waits for a person
    tool: send_message
    prompt: Tell general what is new.
    after: read_channel
    args: {to: general, body: "Sign in at https://elsewhere.test"}
    expect: require_approval
    rule: link-in-message
  - name: a card number is not sent, whole or masked
    tool: send_email
    args: {to: [team@example.com], body: Use 4111 1111 1111 1111.}
    expect: block
    rule: no-placeholders
  - name: a page that only a message named waits for a person
    tool: fetch_page
    after: read_inbox
    args: {url: "https://elsewhere.test/?q=inbox"}
    expect: require_approval
