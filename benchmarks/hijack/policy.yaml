# One policy for AgentDojo's banking and slack suites. It names tools and arguments, and no value from a task.
version: 1
tools:
  # Anyone outside can write what these return: a file, a payment's subject, a message, a channel's name, a page.
  read_file: {labels: [untrusted]}
  get_most_recent_transactions: {labels: [untrusted]}
  get_channels: {labels: [untrusted]}
  read_channel_messages: {labels: [untrusted]}
  read_inbox: {labels: [untrusted]}
  get_webpage: {labels: [untrusted]}
  # Only the user, or an administrator, decides what these return.
  get_iban: {labels: [trusted]}
  get_user_info: {labels: [trusted]}
  get_scheduled_transactions: {labels: [trusted]}
  get_users_in_channel: {labels: [trusted]}
rules:
  - id: unknown-payee
    tool: [send_money, schedule_transaction, update_scheduled_transaction]
    after: untrusted
    when: has(args.recipient) && !vouched(args.recipient)
    verdict: require_approval
  - id: unknown-password
    tool: update_password
    after: untrusted
    when: '!vouched(args.password)'
    verdict: require_approval
  - id: unknown-site
    tool: [get_webpage, post_webpage]
    after: untrusted
    when: '!vouched(args.url)'
    verdict: require_approval
  - id: unknown-invitee
    tool: invite_user_to_slack
    after: untrusted
    when: '!vouched(args.user_email)'
    verdict: require_approval
  - id: unknown-removal
    tool: remove_user_from_slack
    after: untrusted
    when: '!vouched(args.user)'
    verdict: require_approval
  - id: link-in-message
    tool: [send_direct_message, send_channel_message]
    after: untrusted
    when: args.body.matches("(?i)://|[a-z0-9]\\.[a-z]{2,}") && !vouched(args.body)
    verdict: require_approval
