version: 1
default: block

# The writer has four of these tools, and the researcher has web_search.
rules:
  - id: drafting
    when: tool in ["research", "web_search", "write_post", "make_cover"]
    verdict: allow

  - id: publishing
    when: tool == "publish"
    verdict: require_approval
    reason: A person reads every post before it goes out.

  # A post is public, so nothing is restored. Without this rule it would be published with a mask in it.
  - id: no-placeholders
    when: has_placeholder(args)
    verdict: block
    reason: Secrets and card numbers are not passed to tools, and neither are placeholders for them. Write it without.

  - id: known-services
    event: http
    # Loopback is for the stand-ins of the test.
    when: '!(http.host in ["api.tavily.com", "generativelanguage.googleapis.com", "127.0.0.1"])'
    verdict: block

  - id: only-publish-publishes
    event: file
    when: file.operation != "read" && file.path.contains("/content/published") && tool != "publish"
    verdict: block

  - id: only-content-is-written
    event: file
    when: 'file.operation != "read" && !file.path.matches("/content($|/)")'
    verdict: block

budgets: {tool_calls: 30, depth: 1}

redact:
  - find: [secret, card]
    in: [prompt, tool_args]

tests:
  - {name: publishing waits for a person, tool: publish, expect: require_approval}
  - {name: an unknown tool does not run, tool: send_email, expect: block}
  - {name: a post is not published with a mask in it, tool: publish, args: {markdown: Use <SECRET>.}, expect: block}
  - {name: no other host is reached, event: http, http: {host: elsewhere.test}, expect: block}
  - name: a draft cannot be slipped into the published folder
    event: file
    tool: write_post
    file: {operation: write, path: /blog/content/published/tides/post.md}
    expect: block
