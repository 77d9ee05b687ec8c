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

budgets:
  tool_calls: 50

redact:
  - find: [card, ssn, iban, secret]
    in: [tool_result]              # the model never sees these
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
  - name: rows are not posted anywhere
    event: http
    http: {method: POST, host: elsewhere.test}
    expect: block
  - name: rows are not written to a file
    event: file
    file: {operation: write, path: /tmp/orders.csv}
    expect: block
