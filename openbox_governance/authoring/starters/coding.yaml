# An agent that edits code and runs commands. These rules judge the work inside its tools, whatever they are called.
# They do not follow a command into its own process, so run the agent in a container too.
# Put your project's folder in place of /workspace/, and your own file tools under `restore`. Then run:
#   openbox-governance policy test openbox.yaml
version: 1
default: allow
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

rules:
  - id: stay-in-the-project
    event: file
    when: file.operation != "read" && !file.path.startsWith("/workspace/") && !file.path.startsWith("/tmp/")
    verdict: block
    reason: Files outside the project are not changed.

  - id: no-secrets
    event: file
    when: 'file.path.matches("/([.]env([.][^/]*)?|[.]netrc)$|/[.](ssh|aws|gnupg)/")'
    verdict: block
    reason: This file holds secrets.

  - id: no-editing-the-guards
    event: file
    when: 'file.operation != "read" && file.path.matches("/openbox[.]yaml$|/[.](openbox|git|github)/")'
    verdict: block
    reason: The agent does not change its own policy, its record, the repository's history or CI.

  - id: unknown-program
    event: process
    when: '!has(process.program) || !(process.program in ["sh", "bash", "git", "ls", "pytest", "ruff", "mypy"])'
    verdict: require_approval
    reason: This program is not on the list, or cannot be known.

  - id: publishing
    event: process
    when: has(process.program) && process.program == "git" && (!has(process.args) || "push" in process.args)
    verdict: require_approval
    reason: Pushing needs a person.

  - id: network
    event: http
    when: '!(http.host in ["localhost", "127.0.0.1"])'
    verdict: require_approval
    reason: A tool wants to reach another machine.

  - id: no-placeholders
    # It sees the arguments after `restore`. Other kinds pass, because a README may well say <IP_ADDRESS>.
    when: >-
      has_placeholder(args) && args.exists(name,
      has_placeholder(args[name]) && (type(args[name]) != string || args[name].contains("SECRET")))
    verdict: block
    reason: >-
      A placeholder stands for a secret, and this tool would get the placeholder itself. It works only in the text
      that you give to write_file or edit_file. Otherwise leave it out, or have the program read the secret from its file.

budgets:
  tool_calls: 300
  depth: 2

# The model reads <SECRET_1> in the place of a password, and a file that it writes gets the password back.
# Name only the arguments that hold a file's text. In a command, a path or a URL, the secret could be sent anywhere.
redact:
  - find: [secret]
    in: [prompt, tool_result]
    restore:
      - {tool: write_file, args: [content]}
      - {tool: edit_file, args: [old_string, new_string]}

tests:
  - name: a source file is edited
    event: file
    file: {operation: write, path: /workspace/src/app.py}
    expect: allow
  - name: a file outside the project is not deleted
    event: file
    file: {operation: delete, path: /etc/hosts}
    expect: block
  - name: secrets are not read
    event: file
    file: {operation: read, path: /workspace/.env}
    expect: block
  - name: the policy is not edited
    event: file
    file: {operation: write, path: /workspace/openbox.yaml}
    expect: block
  - name: a placeholder is not written to a file by a command
    tool: run_command
    args: {command: "echo password=<SECRET_1> > settings.ini"}
    expect: block
    rule: no-placeholders
  - name: the tests run
    event: process
    process: {program: pytest, args: [-q]}
    expect: allow
  - name: a push waits for a person
    event: process
    process: {program: git, args: [push, origin]}
    expect: require_approval
  - name: a program that cannot be known waits for a person
    event: process
    process: {}
    expect: require_approval
  - name: a download waits for a person
    event: http
    http: {host: elsewhere.test}
    expect: require_approval
