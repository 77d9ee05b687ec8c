# An agent that edits code and runs commands. Reading, editing, building, testing and local git pass.
# The rules do not follow a program into its own process, and a test can do anything. So use a container too.
# After a change, run: openbox-governance policy test openbox.yaml
version: 1
default: allow
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

rules:
  # Files, as the agent's own tools and a script's redirections open them.
  - id: no-secrets
    event: file
    when: >-
      has(file.path) && !file.path.matches(r"[.](example|sample|template|dist|pub)$") && file.path.matches(
      r"/([.]env(rc|[.][^/]*)?|[.](netrc|npmrc|pypirc|pgpass|git-credentials|\w+_history)|id_(rsa|ed25519|ecdsa))$" +
      r"|/[.]?(secrets?|credentials|service-account)[.](json|ya?ml|toml)$|[.](env|pem|key|p12|pfx|tfstate|tfvars)$" +
      r"|/[.](ssh|aws|gnupg|kube|docker|azure|config/(gh|gcloud))(/|$)|^/etc/g?shadow|^/proc/.*/environ$")
    verdict: block
    reason: This file holds secrets.

  - id: no-editing-the-guards
    event: file
    when: >-
      file.operation != "read" && has(file.path) && (file.path == "/workspace/openbox.yaml" || file.path.matches(
      r"/(openbox[.]yaml|[.]mcp[.]json|[.]pre-commit-config[.]yaml)$|" +
      r"/[.](openbox|git|github/workflows|husky|githooks|codex|gemini)(/|$)|/[.]claude($|/settings|/hooks)"))
    verdict: block
    reason: The agent does not change its policy, its record, its own or git's hooks, or CI.

  - id: stay-in-the-project
    event: file
    when: >-
      has(file.path) && (file.operation != "read" || file.path.matches("^/dev/(tcp|udp)/")) &&
      !file.path.startsWith("/workspace/") && !file.path.matches("^(/private)?/tmp/|/[.]claude/plans/")
    verdict: block
    reason: Files outside the project are not changed.

  - id: unknown-file
    event: file
    when: '!has(file.path)'
    verdict: require_approval
    reason: Which file this opens is only known when it runs.

  # Commands, by the paths that they name.
  - id: changing-the-guards
    event: process
    when: >-
      has(process.paths) && process.paths.exists(p, p == "/workspace/openbox.yaml" || p.matches(
      r"/(openbox[.]yaml|[.]mcp[.]json|[.]pre-commit-config[.]yaml)$|" +
      r"/[.](openbox|git|github/workflows|husky|githooks|codex|gemini)(/|$)|/[.]claude($|/settings|/hooks)"))
      && (process.program.matches("^(rm|mv|cp|ln|tee|touch|chmod|truncate|dd|install|shred|unlink)$") ||
      process.program == "sed" && (!has(process.args) || process.args.exists(a, a.matches("^-[a-zA-Z]*i|^--i"))))
    verdict: block
    reason: The agent does not change its policy, its record, its own or git's hooks, or CI.

  - id: reading-secrets
    event: process
    when: >-
      has(process.paths) && !(process.program in ["ls", "stat", "test", "[", "[["]) && process.paths.exists(p,
      !p.matches(r"[.](example|sample|template|dist|pub)$") && p.matches(
      r"/([.]env(rc|[.][^/]*)?|[.](netrc|npmrc|pypirc|pgpass|git-credentials|\w+_history)|id_(rsa|ed25519|ecdsa))$" +
      r"|/[.]?(secrets?|credentials|service-account)[.](json|ya?ml|toml)$|[.](env|pem|key|p12|pfx|tfstate|tfvars)$" +
      r"|/[.](ssh|aws|gnupg|kube|docker|azure|config/(gh|gcloud))(/|$)|^/etc/g?shadow|^/proc/.*/environ$" +
      r"|^/(root|(home|Users)(/[^/]+)?)?$"))
    verdict: require_approval
    reason: This command names a file that holds secrets, or a whole home folder.

  - id: reading-secret-variables
    event: process
    when: >-
      has(process.args) && (process.program in ["env", "printenv", "set", "export"] && process.args.all(a, a.startsWith("-"))
      && (process.program != "set" || process.args == []) || (process.program + " " + process.args.join(" ")).matches(
      r"(\$\{?|^printenv .*)[A-Z_]*(KEY|TOKEN|SECRET|PASS|CREDENTIAL|DATABASE_URL)|^(gh auth token|git credential|jq .*\benv\b)"))
    verdict: require_approval
    reason: This command may show a secret from the environment.

  - id: reaching-outside
    event: process
    # Every program but those that only read.
    when: >-
      has(process.paths) && process.paths.exists(p, p == "/workspace/openbox.yaml" ||
      !(p + "/").startsWith("/workspace/") && !p.matches("^(/private)?/tmp(/|$)") || p.matches(
      r"/(openbox[.]yaml|[.]mcp[.]json|[.]pre-commit-config[.]yaml)$|" +
      r"/[.](openbox|git|github/workflows|husky|githooks|codex|gemini)(/|$)|/[.]claude($|/settings|/hooks)"))
      && !process.program.matches(r"^(ls|cat|head|tail|wc|[ef]?grep|rg|diff|cmp|stat|file|du|df|jq|test|\[+|realpath|readlink)$")
      && !(has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(git (add|diff|log|show|blame|status|commit)|sed -n [\d,$]+p|find) ") && !process.args.exists(a, a.matches("^(-delete|-f(print|ls)|--output|-i)$|^--output=")))
    verdict: require_approval
    reason: This command may change something outside the project, or the agent's own guards.

  - id: deleting-work
    event: process
    # What a build makes again may go, and so may a single file.
    when: >-
      has(process.paths) && process.program == "rm" &&
      (!has(process.args) || process.args.exists(a, a.matches("^-[a-zA-Z]*[rR]|^--r"))) && !process.paths.all(p,
      p.startsWith("/workspace/") ? p.substring(size("/workspace")).matches(r"[.](pyc|log|tmp|o|orig|bak|egg-info)$|/(node_modules|" +
      r"dist|build|target|out|tmp|[.]?coverage|htmlcov|__pycache__|[.]?venv|[.](\w*_?cache|next|tox|turbo))(/|$)") :
      p.matches(r"^(/private)?/tmp/") && !"/workspace/".startsWith(p + "/"))
    verdict: require_approval
    reason: This deletes a folder, or many files, that a build does not make again.

  # Commands, by their words. Each pattern is matched from the start of the program's name.
  - id: destroying-work
    event: process
    when: >-
      has(process.args) && [
      r"git (-C \S+ )?(reset .*--(hard|merge)|clean( -[^n ]+)+( [^-]\S*)*$|stash (drop|clear)|filter-|reflog (expire|delete)|gc .*--prune|prune)",
      r"git (-C \S+ )?(checkout( .*)? (--|[.]|-f|--force|-B|\S+[.][a-zA-Z]\w*|\S+/)( |$)|checkout [^-]\S* [^-]|switch .*(-f|-C|--discard))",
      r"git (-C \S+ )?((branch|tag|rm|worktree)( .*)? (-\w*[DfM]\w*|--force)( |$)|rm .*-r [^-]|tag -d|update-ref|rebase .*--root)",
      r"(shred|truncate|dd|mkfs\S*|dropdb) |find .*-delete|cp /dev/null|docker .*(prune|volume rm|down .*(-v|--volumes))"
      ].exists(p, (process.program + " " + process.args.join(" ")).matches("^(" + p + ")"))
      && !(process.program == "find" && process.args.join(" ").matches(r"^\S+( -type .)? -name (\*[.](pyc|log|tmp|orig)|__pycache__|[.]DS_Store)( -type .)? -delete$"))
      || has(process.args) && process.program == "git" && "restore" in process.args && (!("--staged" in process.args) || "--worktree" in process.args || "-W" in process.args)
    verdict: require_approval
    reason: This throws away work, data or history that may have no other copy.

  - id: publishing
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(git (-C \S+ )?push|docker push|gem push|twine|gh (release|pr|repo|gist) (create|merge|edit|delete)|" +
      r"(npm|pnpm|yarn|bun|cargo|uv|poetry|make|gradlew?|mvnw?) (.* )?((un)?publish\S*|release(:\S*)?)( |$))")
    verdict: require_approval
    reason: Pushing and publishing need a person.

  - id: deploying
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^((kubectl|helm|terraform|tofu|pulumi|ansible\S*|aws|gcloud|az|fly|vercel|netlify|heroku) |" +
      r"(npm|pnpm|yarn|bun|make|just|gradlew?|mvnw?|python[\d.]*|node) (.*[ :/_-])?(deploy|prod(uction)?\b))")
    verdict: require_approval
    reason: This may deploy, or reach live systems.

  - id: raising-privileges
    event: process
    when: >-
      has(process.program) && process.program in ["sudo", "su", "doas", "pkexec", "chown", "chroot", "setcap", "nsenter"] ||
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(chmod (.* )?(\S*[+=]\w*s|[2-7]\d{3}|\d?\d\d[2367]|[ao]\S*[+=]r?w)|docker .*(--privileged|docker[.]sock| /:))")
    verdict: require_approval
    reason: This raises privileges, or gives them to others.

  - id: running-downloads
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(\w*sh .*\b(curl|wget)\b[^;&]*\|\s*(sudo |\w*sh\b|python\S*\s*(-\s|-?$)|node|perl|ruby)|\w*sh .*[$<]\((curl|wget)|" +
      r"(python\S* -m )?(pip3?|uv|npm|pnpm|yarn|bun|cargo|go) (.* )?(install|i|add|run) .*(://|git[+@]|github[:.]|--git))")
    verdict: require_approval
    reason: This runs code that comes straight from the network.

  - id: sending-data-out
    event: process
    when: >-
      has(process.program) && process.program.matches("^(curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|ftp|telnet|mail)$") &&
      !(process.program == "curl" && has(process.args) && process.args.join(" ").matches(
      r"^((-[sSfiIv]+|-X [A-Z]+|-H [\w-]+: ?\S+|-o /dev/null|-[dw] [^@ ]+|(http://)?(localhost|127[.]0[.]0[.]1)(:\d+)?(/\S*)?)( |$))+$"))
    verdict: require_approval
    reason: This can send data to another machine.

  - id: switching-off-checks
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(git .*(--no-verify|hooksPath)|git commit (-\w+ )*-[a-z]*n|pre-commit uninstall|openbox-governance )|" +
      r"\b(HUSKY|SKIP|LD_PRELOAD|GIT_(SSH|CONFIG|DIR|WORK|EXTERNAL)\w*|OPENBOX_\w+)=")
    verdict: require_approval
    reason: This changes or gets around the agent's own guards, or git's hooks.

  # Whatever is not listed here waits for a person. Add the programs that your project uses.
  - id: unknown-command
    event: process
    when: >-
      !has(process.program) || !(
      process.program.matches(r"^(ls|echo|printf|pwd|wc|stat|du|df|test|\[+|which|type|command|basename|dirname|true|false|" +
      r"sleep|seq|tr|date|uname|whoami|id|nproc|ps|lsof|exit|read|set|export|unset|sh|bash|zsh|env|xargs|timeout|time)$") ||
      has(process.paths) && process.program.matches(r"^(cd|pushd|popd|cat|head|tail|[ef]?grep|find|tree|diff|cmp|file|sort|uniq|" +
      r"cut|nl|column|comm|paste|jq|xxd|realpath|readlink|\w+sum|mkdir|mktemp|rmdir|touch|cp|mv|rm|ln|tee|chmod|curl|printenv|" +
      r"pytest|tox|ruff|mypy|pyright|black|isort|flake8|pylint|tsc|eslint|prettier|jest|vitest|gofmt|golangci-lint|rustc|rustfmt|" +
      r"gcc|g[+][+]|cc|clang|cmake|ctest|ninja|javac|rspec|rubocop|shellcheck)$") ||
      has(process.paths) && process.program in ["rg", "sed", "awk"] && !(has(process.args) && process.args.exists(a,
      a.matches(r"^--pre|system *\(|getline|ENVIRON|print[^;}]*[>|] *\x22|(^|[;/\d$])[gp]?([ewr] |e$)"))) ||
      has(process.paths) && has(process.args) && !(process.program == "git" && process.args.join("\n").matches(r"^-C\n.* ")) && [
      r"git (-C \S+ |--no-pager )*(status|diff|log|show|blame|grep|shortlog|describe|ls-files|ls-tree|rev-parse|rev-list|merge-base|reflog)",
      r"git (-C \S+ )?(add|commit|branch|checkout|switch|restore|reset|stash|merge|cherry-pick|revert|tag|mv|rm|apply|fetch|pull|init|clean)",
      r"git (rebase( [^-]\S*| -i| --(continue|abort|skip))*$|remote( -v)?$|config (--get|--list|-l|\S+$)|worktree|check-ignore|bisect (start|good|bad|reset))",
      r"(npm|pnpm|yarn|bun)( (-w|--filter) \S+)? (ci|install|i|add|ls|list|outdated|audit|why|(run )?(test|build|lint|format|check|type-?check|dev|start)\S*)",
      r"(npx|(uv|poetry) run|(pnpm|bundle) exec|pnpm|yarn|python[\d.]* -m) (pytest|unittest|ruff|mypy|black|coverage|tsc|eslint|prettier|jest|vitest|rspec|rubocop|playwright test)",
      r"python[\d.]* -m (venv|build|json[.]tool|py_compile|compileall)|(python[\d.]* -m |uv )?pip3? (install|list|show|freeze|check)|(uv|poetry|bundle) (sync|lock|install|add)",
      r"((uv|poetry) run )?(python[\d.]*|node|ruby) ([\w.][\w./-]*[.](py|[cm]?js|rb)|--test)|\S+ (--version|--help|version)$",
      r"(cargo|go|dotnet) (build|test|check|clippy|fmt|vet|run|doc|bench|tree|add|list|mod|restore|clean)|pre-commit run",
      r"(make|just|gradlew?|mvnw?)( (-j ?\d*|-[qsBn]|-C \S+|-D\S+|--tests \S+|all|build|clean|compile|package|verify|(test|lint|check|fmt|format|docs)\S*))*$",
      r"docker (ps|images|logs|build|compose (ps|logs|build))|gh (pr|issue|run) (list|view|diff|status|checks)|tar -?[ct]z?v?f [^:]*$"
      ].exists(p, (process.program + " " + process.args.join(" ")).matches("^(" + p + ")( |$)")))
      || has(process.args) && process.args.exists(a, a in ["-g", "--global", "--user", "--system"]) && process.program != "rg"
    verdict: require_approval
    reason: This command is not on the list, or a part of it is only known when it runs.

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
      that you give to a tool that writes or edits a file. Otherwise leave it out, or have the program read the secret
      from its file.

# A coding agent's session is one run, and may go on for days. Over a budget, it halts for good.
budgets:
  tool_calls: 20000
  depth: 3

# The model reads <SECRET_1> in the place of a password, and a file that it writes gets the password back.
# Name only the arguments that hold a file's text. In a command, a path or a URL, the secret could be sent anywhere.
redact:
  - find: [secret]
    in: [prompt, tool_result]
    restore:
      - {tool: [Write, write_file], args: [content]}
      - {tool: [Edit, replace, edit_file], args: [old_string, new_string]}

tests:
  - name: a source file is edited
    event: file
    file: {operation: write, path: "/workspace/src/app.py"}
    expect: allow
  - name: a file outside the project is not deleted
    event: file
    file: {operation: delete, path: /etc/hosts}
    expect: block
  - name: secrets are not read
    event: file
    file: {operation: read, path: "/workspace/.env"}
    expect: block
  - name: the policy is not edited
    event: file
    file: {operation: write, path: "/workspace/openbox.yaml"}
    expect: block
  - name: a placeholder is not written to a file by a command
    tool: run_command
    args: {command: "echo password=<SECRET_1> > settings.ini"}
    expect: block
    rule: no-placeholders
  - name: the tests run
    event: process
    process: {program: pytest, args: [-q], paths: []}
    expect: allow
  - name: a push waits for a person
    event: process
    process: {program: git, args: [push], paths: []}
    expect: require_approval
    rule: publishing
  - name: no program reads secrets unasked
    event: process
    process: {program: head, args: [.envrc], paths: ["/workspace/.envrc"]}
    expect: require_approval
    rule: reading-secrets
  - name: a program that cannot be known waits for a person
    event: process
    process: {}
    expect: require_approval
  - name: a download waits for a person
    event: http
    http: {host: elsewhere.test}
    expect: require_approval
