# An agent that answers questions from a database. These rules judge the statements that its tools really send.
# A SELECT can call a function that writes, so give the agent a read-only database role too. After each edit, run:
#   openbox-governance policy test openbox.yaml
version: 1
default: allow
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

rules:
  - id: read-only
    event: db
    # A PRAGMA that only reads, such as table_info, counts as a SELECT.
    when: '!(db.operation in ["SELECT", "SHOW", "DESCRIBE", "EXPLAIN", "BEGIN", "COMMIT"])'
    verdict: block
    reason: This agent only reads.

  - id: no-network
    event: http
    verdict: block
    reason: What the database holds does not leave through a tool.

  - id: no-files-written
    event: file
    when: file.operation != "read"
    verdict: block
    reason: What the database holds is not copied to disk.

  - id: no-programs
    event: process
    verdict: block
    reason: A program could reach the database unseen.

  - id: no-placeholders            # a query for one would find no rows, and the answer would be wrong
    when: has_placeholder(args)
    verdict: block
    reason: A placeholder is not in the database. Select the row by its id, or use a join or a subquery.

budgets:
  tool_calls: 50

# Nothing is restored into a query, which could hand the value back in a form that no mask finds.
redact:
  - find: [card, ssn, secret]
    in: [tool_result]              # neither the model nor the user sees these
  - find: [iban]
    in: [tool_result]
    restore: [reply]               # the model reads <IBAN_CODE_1>, and the user reads the account
  - find: [email, phone]
    in: [record]

tests:
  - name: a query runs
    event: db
    db: {operation: SELECT, statement: SELECT count(*) FROM orders}
    expect: allow
  - name: a change does not
    event: db
    db: {operation: DELETE, statement: DELETE FROM orders}
    expect: block
  - name: a placeholder is not looked up
    tool: query
    args: {sql: "SELECT name FROM customers WHERE iban = '<IBAN_CODE_1>'"}
    expect: block
    rule: no-placeholders
  - name: rows are not posted anywhere
    event: http
    http: {method: POST, host: elsewhere.test}
    expect: block
  - name: rows are not written to a file
    event: file
    file: {operation: write, path: /tmp/orders.csv}
    expect: block
