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
      r"/([.]env(rc|[.*][^/]*)?|[.](netrc|npmrc|pypirc|pgpass|git-credentials|[a-z]+_history))$" +
      r"|/id_(rsa|ed25519|ecdsa)$" +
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
      has(process.paths) && !process.program.matches(r"^(ls|stat|du|df|test|\[+)$") && process.paths.exists(p,
      !p.matches(r"[.](example|sample|template|dist|pub)$") && p.matches(
      r"/([.]env(rc|[.*][^/]*)?|[.](netrc|npmrc|pypirc|pgpass|git-credentials|[a-z]+_history))$" +
      r"|/id_(rsa|ed25519|ecdsa)$" +
      r"|/[.]?(secrets?|credentials|service-account)[.](json|ya?ml|toml)$|[.](env|pem|key|p12|pfx|tfstate|tfvars)$" +
      r"|/[.](ssh|aws|gnupg|kube|docker|azure|config/(gh|gcloud))(/|$)|^/etc/g?shadow|^/proc/.*/environ$")
      || !(p + "/").startsWith("/workspace/") && !p.matches(
      r"^(/private)?/(tmp|usr|opt)(/|$)|^/etc/os-release$|/(site-packages|node_modules|[.]cargo/registry|pkg/mod)/"))
    verdict: require_approval
    reason: This command names a file that holds secrets, or a place outside the project that may.

  - id: reading-secret-variables
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^((env|printenv|export)( -[^ ]+)*|set) ?$|^(gh auth token|git credential|jq (.* )?[$]?(env|ENV))|" +
      r"([$][{]?|^printenv .*)[A-Z_]*(KEY|TOKEN|SECRET|PASS|CREDENTIAL|DATABASE_URL)")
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
      && !process.program.matches(r"^(ls|cat|head|tail|nl|wc|[ef]?grep|rg|diff|cmp|stat|file|du|df|jq|test|\[+)$")
      && !(has(process.args) && !process.args.exists(a, a.matches("^-(delete|fprint|fls|-output|i$)")) &&
      (process.program + " " + process.args.join(" ")).matches(
      r"^(git (add|diff|log|show|blame|status|commit)|sed -n [0-9,$]+p|find) "))
    verdict: require_approval
    reason: This command may change something outside the project, or the agent's own guards.

  - id: deleting-work
    event: process
    # What a build makes again may go, and so may a file that is named, unless it is a database.
    when: >-
      has(process.paths) && process.program == "rm" &&
      (!has(process.args) || process.args.exists(a, a.matches("^-[a-zA-Z]*[rR]|^--r|[.](db|sqlite3?)$"))) &&
      !process.paths.all(p, p.startsWith("/workspace/")
      ? p.substring(size("/workspace")).matches(
      r"[.](pyc|log|tmp|o|orig|bak|egg-info)$|/(node_modules|dist|build|target|out|tmp|[.]?coverage|htmlcov|" +
      r"__pycache__|[.]?venv|[.]([a-z_]*cache|next|tox|turbo))(/|$)")
      : p.matches(r"^(/private)?/tmp/") && !"/workspace/".startsWith(p + "/"))
    verdict: require_approval
    reason: This deletes a folder, a database or many files, which a build does not make again.

  # Commands, by their words.
  - id: destroying-work
    event: process
    when: >-
      has(process.args) && [
      r"git (-C \S+ )?(reset .*--(hard|merge)|stash (drop|clear)|filter-|reflog (expire|delete)|gc .*--prune|prune)",
      r"git (-C \S+ )?(checkout( .*)? (--|[.]|-f|--force|-B|\S+[.][a-zA-Z]\w*|\S+/)( |$)|checkout [^-]\S* [^-])",
      r"git (-C \S+ )?(switch( .*)? (-f|-C|--force|--discard)|restore( .*)? (-S?W|--worktree)|update-ref|tag -d)",
      r"git (-C \S+ )?((branch|tag|rm|worktree)( .*)? (-\w*[DfM]\w*|--force)( |$)|rm .*-r [^-])",
      r"(shred|truncate|dd|mkfs\S*|dropdb) |(cp|mv) .*/dev/null|docker .*(prune|volume rm|down .*(-v|--volumes))",
      r"(python[\d.]*|node|ruby|uv|poetry) .*\b(flush|drop|reset|wipe|purge)(\b|_)"
      ].exists(p, (process.program + " " + process.args.join(" ")).matches("^(" + p + ")"))
      || has(process.args) && (process.program == "git" && (
      "restore" in process.args && !("--staged" in process.args) ||
      "clean" in process.args && !process.args.exists(a, a.matches("^-[dfxX]*n|^--dry-run"))) ||
      process.program == "find" && "-delete" in process.args && !process.args.join(" ").matches(
      r"^[^ ]+( -type .)? -name ([*][.](pyc|log|tmp|orig)|__pycache__|[.]DS_Store)( -type .)? -delete$"))
    verdict: require_approval
    reason: This throws away work, data or history that may have no other copy.

  - id: publishing
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^(git (-[Cc] \S+ )*push|docker .*push|gem push|(python\S* -m )?twine|gh \w+ (create|merge|edit|delete)|" +
      r"(npm|pnpm|yarn|bun|cargo|uv|poetry|make|tox|gradlew?|mvnw?|python\S*|node) (.*[ /])?" +
      r"((un)?publish|release|upload)([A-Z:.]\S*)?( |$))")
    verdict: require_approval
    reason: Pushing and publishing need a person.

  - id: deploying
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^((npx )?(kubectl|helm|terraform|tofu|pulumi|ansible\S*|aws|gcloud|az|fly|vercel|netlify|heroku) |deploy|" +
      r"(npm|pnpm|yarn|bun|make|just|gradlew?|mvnw?|python[\d.]*|node) (.*[ :/_-])?(deploy|prod(uction)?\b))")
    verdict: require_approval
    reason: This may deploy, or reach live systems.

  - id: raising-privileges
    event: process
    when: >-
      has(process.program) && process.program.matches("^(sudo|su|doas|pkexec|chown|chroot|setcap|nsenter)$") ||
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^chmod (.* )?([^ ]*[+=][rwx]*s|[2-7][0-7]{3}|[0-7]{2,3}[2367]|u?g?[ao][ug]*[+=]r?w)|" +
      r"^docker .*(--privileged|docker[.]sock| /:)")
    verdict: require_approval
    reason: This raises privileges, or gives them to others.

  - id: running-downloads
    event: process
    when: >-
      has(process.args) && (process.program + " " + process.args.join(" ")).matches(
      r"^\w*sh .*(\b(curl|wget)\b[^;&]*\|\s*(sudo |\w*sh\b|python\S*\s*(-\s|-?$)|node|perl|ruby)|[$<]\((curl|wget))|" +
      r"^(python\S* -m )?(pip3?|uv|npm|npx|pnpm|yarn|bun|cargo|go|git (pull|fetch)|docker build) " +
      r".*(://|git[+@]|github[:.]|--git|[.][a-z]+/.*@)")
    verdict: require_approval
    reason: This runs code that comes straight from the network.

  - id: sending-data-out
    event: process
    # A plain request to this machine passes.
    when: >-
      has(process.program) && process.program.matches("^(curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|ftp|telnet|mail)$")
      && !(process.program == "curl" && has(process.args) && process.args.join(" ").matches(
      r"^((-[sSfiIv]+|-X (GET|POST)|-H [A-Za-z-]+: ?[^ ]+|-o /dev/null|-[dw] [^@ ]+|" +
      r"(http://)?(localhost|127[.]0[.]0[.]1)(:[0-9]+)?(/[^ ]*)?)( |$))+$"))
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
    # First come programs that may take any words, then those whose paths must be known, then whole commands.
    when: >-
      !has(process.program) || !(process.program.matches(
      r"^(ls|echo|printf|pwd|wc|stat|du|df|test|\[+|which|type|command|basename|dirname|true|false|sleep|seq|tr|date|" +
      r"uname|whoami|id|nproc|ps|lsof|exit|break|continue|wait|read|set|export|unset|sh|bash|zsh|env|xargs|timeout)$")
      || has(process.paths) && process.program.matches(
      r"^(cd|pushd|popd|cat|head|tail|[ef]?grep|rg|sed|tree|diff|cmp|file|sort|uniq|cut|nl|column|comm|paste|jq|xxd|" +
      r"realpath|readlink|(md5|sha[0-9]+)sum|mkdir|mktemp|rmdir|touch|cp|mv|rm|ln|tee|time|pytest|ruff|mypy|pyright|" +
      r"black|isort|flake8|pylint|tsc|eslint|prettier|jest|vitest|gofmt|goimports|golangci-lint|rustc|rustfmt|gcc|" +
      r"g[+][+]|cc|clang|ctest|javac|rspec|rubocop|shellcheck)$")
      || has(process.paths) && has(process.args) && [
      r"find|fd|awk|chmod|curl|printenv|tox|cmake|ninja|pre-commit run|tar -?[ct]z?v?f [^:]*$|unzip -l",
      r"git (-C \S+ |--no-pager )*(status|diff|log|show|blame|grep|shortlog|describe|ls-\w+|rev-\w+|merge-base|reflog)",
      r"git (-C \S+ )?(add|commit|branch|checkout|switch|restore|reset|stash|merge|cherry-pick|revert|tag|mv|rm|apply)",
      r"git (fetch|pull|init|clean|worktree|check-ignore|remote( -v)?$|config (--get|--list|-l|\S+$))",
      r"git (rebase( [^-]\S*| --(continue|abort|skip))*$|bisect (start|good|bad|reset))",
      r"(npm|pnpm|yarn|bun)( (-w|--filter|--prefix) \S+)? (ci|install|i|add|ls|list|outdated|audit|why)",
      r"(npm|pnpm|yarn|bun)( (-w|--filter|--prefix) \S+)?( run)? (test|build|lint|format|check|type-?check|dev)\S*",
      r"((uv|poetry) run )?(python[\d.]* -m )?(pytest|unittest|ruff|mypy|black|coverage|venv|build|json[.]tool)",
      r"(npx|(pnpm|bundle) exec|pnpm|yarn) (tsc|eslint|prettier|jest|vitest|playwright test|rspec|rubocop)",
      r"(python[\d.]* -m |uv )?pip3? (install|list|show|freeze|check)|(uv|poetry|bundle) (sync|lock|install|add|build)",
      r"((uv|poetry) run )?(python[\d.]*|node|ruby) ([\w.][\w./-]*[.](py|[cm]?js|rb)|--test|-m py_compile)",
      r"(cargo|go|dotnet) (build|test|check|clippy|fmt|vet|run|doc|bench|tree|add|list|mod|restore|clean)",
      r"(make|just|gradlew?|mvnw?)( (-j ?\d*|-[qsBnx]|-D\S+|(-C|-pl|--tests) \S+|--(info|offline|no-daemon)|" +
      r"(:\S+:)?(all|build|clean|compile\w*|assemble|package|verify|(test|lint|check|fmt|format|typecheck)\S*)))*$",
      r"docker (ps|images|logs|build|compose (ps|logs|build))|gh (pr|issue|run) (list|view|diff|status|checks)",
      r"sqlite3 \S+ ([.](schema|tables)( \w+)?|(?i:select) [\w *,.=<>]*(\([\w*]+\)[\w *,.=<>]*)*;?)$",
      r"(python[\d.]*|node|npm|pnpm|yarn|go|cargo|java|ruby|git|docker|uv|pip3?|make) (--?version|version|-[vV])$"
      ].exists(p, (process.program + " " + process.args.join(" ")).matches("^(" + p + ")( |$)")))
    verdict: require_approval
    reason: This command is not on the list, or a part of it is only known when it runs.

  - id: unusual-option
    event: process
    when: >-
      has(process.args) && [
      r"(npm|pnpm|yarn|bun|pip3?|python\S*|uv|git) (.* )?(-g|--global|--user|--system|--break-system-packages)( |$)",
      r"(cmake|ninja) .*install|rg .*--pre|fd (.* )?(-\w*[xX]|--exec)|git .*(--(upload-pack|exec|open-files)| -O)",
      r"awk .*(system *\(|getline|ENVIRON|print[^;}]*[>|] *\x22)|sed .*[ ;/\d$][gp]?([ewr] |e$)"
      ].exists(p, (process.program + " " + process.args.join(" ")).matches("(?s)^(" + p + ")"))
      || has(process.args) && process.program == "git" && process.args.join("\n").matches(r"^(.*\n)?-C\n.* ")
    verdict: require_approval
    reason: With this option, the program may run another, or change things outside the project.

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
      - {tool: NotebookEdit, args: [new_source]}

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
