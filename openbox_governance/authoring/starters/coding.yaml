# An agent that edits code and runs commands. Reading, editing, building, testing and local git pass.
# The rules do not follow a program into its own process, and a test can do anything. So use a container too.
# After a change, run: openbox-governance policy test openbox.yaml
version: 1
default: allow
fold_repeats: true                 # work that a tool repeats many times is recorded as a count

# A list matches if any of its lines does. The rules below say what happens then.
patterns:
  # Paths. Each is absolute, with its links resolved.
  project: ^/workspace(/|$)
  temporary: ^(/private)?/tmp(/|$)
  libraries: ^/(usr|opt)(/|$)|^/etc/os-release$|/(site-packages|node_modules|[.]cargo/registry|pkg/mod)/
  secrets:
    - /[.]env(rc|[.*][^/]*)?$|[.](env|pem|key|p12|pfx|tfstate|tfvars)$|/id_(rsa|ed25519|ecdsa)$
    - /[.](netrc|npmrc|pypirc|pgpass|git-credentials|[a-z]+_history)$|^/etc/g?shadow|^/proc/.*/environ$
    - /[.]?(secrets?|credentials|service-account)[.](json|ya?ml|toml)$
    - /[.](ssh|aws|gnupg|kube|docker|azure|config/(gh|gcloud))(/|$)
  samples: '[.](example|sample|template|dist|pub)$'
  guards:
    - ^/workspace/openbox[.]yaml$
    - /(openbox[.]yaml|[.]mcp[.]json|[.]pre-commit-config[.]yaml)$|/[.](github$|claude($|/settings|/hooks|/skills|/commands|/agents))
    - /[.](openbox|git|github/workflows|husky|githooks|codex|gemini)(/|$)
  rebuilt:
    - '[.](pyc|log|tmp|o|orig|bak|egg-info)$|/[.]([a-z_]*cache|next|tox|turbo)(/|$)'
    - /(node_modules|dist|build|target|out|tmp|[.]?coverage|htmlcov|__pycache__|[.]?venv)(/|$)
  own_scripts: (^|/)((run[_-])?tests?|check|lint|build|fmt|format|dev)[.]sh$|venv/bin/activate$

  # What passes. Add the programs that your project uses.
  harmless:                        # programs that may take any words, even ones that cannot be known
    - ^(ls|echo|printf|pwd|wc|stat|du|df|test|\[+|which|type|command|basename|dirname|true|false|sleep|seq|tr|date)$
    - ^(uname|whoami|id|nproc|ps|lsof|exit|break|continue|wait|read|set|export|unset)$
    - ^(sh|bash|zsh|source|[.]|env|xargs|timeout|time|nice|nohup)$        # what they start is judged too
  ordinary:                        # commands whose words and paths are all known
    - ^(cd|pushd|popd|cat|head|tail|[ef]?grep|rg|find|fd|sed|awk|tree|diff|cmp|file|sort|uniq|cut|nl|tac|column)( |$)
    - ^(comm|paste|jq|yq|xxd|od|hexdump|cloc|realpath|readlink|(md5|sha[0-9]*)sum|printenv|curl|unzip -l)( |$)
    - ^(mkdir|mktemp|rmdir|touch|cp|mv|rm|ln|tee|chmod)( |$)|^tar -?[ct]z?v?f [^:]*$
    - ^perl -0?p?i(\.bak)? -p?e s(/([^/\\@{$]|\\[^/]|[$]\d)*){2}/[gims]*( \w[\w./*-]*[.]\w+)+$
    - ^(gofmt|goimports|golangci-lint|rustc|rustfmt|gcc|g[+][+]|cc|clang|cmake|ninja|ctest|javac|shellcheck)( |$)
    - ^((uv|poetry) run (--frozen |--locked |--no-sync )*)?(python[\d.]* -m )?(pytest|unittest|coverage|tox|venv|build|json[.]tool)( |$)
    - ^((uv|poetry) run (--frozen |--locked |--no-sync )*)?(python[\d.]* -m )?(ruff|mypy|pyright|black|isort|flake8|pylint|pre-commit run)( |$)
    - ^((uv|poetry) run )?(python[\d.]*|node|ruby) (-u )?([\w./][\w./-]*[.](py|[cm]?js|rb)|--test|--check)( |$)
    - ^python[\d.]* -m (py_compile|compileall|doctest)( |$)|^(python[\d.]* -m |uv )?pip3? (install|list|show|freeze|check)( |$)
    - ^(uv|poetry|bundle) (sync|lock|install|add|remove|build|venv|tree|show|check)( |$)
    - ^(npx |(pnpm|yarn|bundle)( exec)? )?(tsc|eslint|prettier|jest|vitest|playwright test|vite build|rspec|rubocop)( |$)
    - ^(npm|pnpm|yarn|bun)( -r| -s| --silent| (-w|-C|-F|--filter|--prefix|--cwd|workspace) \S+)*( run)? (ci|install|i|add|remove|ls|list|outdated|audit|why|(test|build|lint|format|check|type-?check|dev)\S*)( |$)
    - ^(cargo|go|dotnet) (build|test|nextest|check|clippy|fmt|vet|run|doc|bench|tree|add|list|mod|tool cover|generate|restore|clean)( |$)
    - ^(make|just|gradlew?|mvnw?)( -j ?\d*| -[qsBnkx]| -am| -D\S+| (-[Cfp]|-pl|--tests) \S+| --(console=\w+|info|stacktrace|offline|no-daemon)| (\S*:)?(all|clean|assemble|package|verify|tree|dependencies|(build|compile|test|lint|check|fmt|format|typecheck|spotless)\S*))*$
    - ^git (-C \S+ |--no-pager )*(status|diff|log|show|blame|grep|shortlog|describe|ls-\w+|rev-\w+|merge-base|reflog)( |$)
    - ^git (-C \S+ )?(add|commit|branch|checkout|switch|restore|reset|stash|merge|cherry-pick|revert|tag|mv|rm|apply)( |$)
    - ^git (fetch|pull|init|clean|worktree|check-ignore|cat-file|bisect (start|good|bad|reset)|config (--get|--list|-l))( |$)
    - ^git (remote( -v)?|config \S+|rebase( [^-]\S*| --(continue|abort|skip))*)$
    - ^(docker (ps|images|logs|build|compose (ps|logs|build))|gh (pr|issue|run) (list|view|diff|status|checks))( |$)
    - ^sqlite3 \S+ ([.](schema|tables)( \w+)?|(?i:select) [\w *,.=<>]*(\([\w*]+\)[\w *,.=<>]*)*;?)$
    - ^(python[\d.]*|node|npm|pnpm|yarn|go|cargo|java|ruby|git|docker|uv|pip3?|make) (--?version|version|-[vV])$
  only_reading:
    - ^(ls|cat|head|tail|nl|wc|[ef]?grep|rg|diff|cmp|stat|file|du|df|jq|test|\[+)( |$)
    - ^(git (add|diff|log|show|blame|status|commit)|sed -n [0-9,$]+p|find)( |$)
  local_request: ^curl( -[sSfiIv]+| -X (GET|POST)| -H [A-Za-z-]+:[ ]?[^ ]+| -o /dev/null| -[dw] [^@ ]+| (http://)?(localhost|127[.]0[.]0[.]1)(:[0-9]+)?(/[^ ]*)?)+$
  tidying:
    - ^find [^ ]+( -type .)? -name ([*][.](pyc|log|tmp|orig)|__pycache__|[.]DS_Store)( -type .)? -delete$
    - ^git (restore --staged( [^-]\S*)+|clean( -[dfxX]+)* (-[dfxX]*n[dfxX]*|--dry-run)( [^-]\S*| -[dfxX]+)*)$

  # What waits for a person, even if it is listed above.
  showing_secrets:
    - ^((env|printenv|export)( -[^ ]+)*|set)$|^(gh auth token|git credential|[jy]q (.* )?[$]?(env|ENV))
    - ([$][{]?|^printenv .*)[A-Z_]*(KEY|TOKEN|SECRET|PASS|CREDENTIAL|DATABASE_URL)
    - ^([ef]?grep( -\w+)* (-\w*[rR]\w*|--recursive)|rg( -\w+)* (-u+|--hidden))( -\w+)* \S*(KEY|TOKEN|(?i:secret|passw|api_?key))\S*( -\w+)*( [.]/?)?$
  destroying:
    - ^git (-C \S+ )?(reset .*--(h|me)|stash (-\S+ )*(drop|clear)|filter-|reflog (expire|delete)|gc .*--prune|prune)
    - ^git (-C \S+ )?(checkout( .*)? (--|[.]|-f|--force|-B|\S+[.][a-zA-Z]\w*|\S+/|\S*[*]\S*)( |$)|checkout [^-]\S* [^-])
    - ^git (-C \S+ )?(switch( .*)? (-f|-C|--force|--discard)|restore|clean|update-ref|tag (.* )?(-d|--d))
    - ^git (-C \S+ )?((branch|tag|rm|worktree)( .*)? (-\w*[DfM]\w*|--forc?e?)( |$)|rm .*-r [^-])
    - ^(shred|truncate|dd|mkfs\S*|dropdb) |^(cp|mv) .*/dev/null|^find .*-delete|^docker .*(prune|volume rm|down .*(-v|--volumes))
    - ^(python[\d.]*|node|ruby|uv|poetry) .*\b(flush|drop|reset|wipe|purge)(\b|_)
  publishing:
    - ^(git (-[Cc] \S+ )*push|docker .*push|gem push|(python\S* -m )?twine|gh \w+ (create|merge|edit|delete))
    - ^(npm|pnpm|yarn|bun|cargo|uv|poetry|make|tox|gradlew?|mvnw?|python\S*|node) (.*[ /:])?((un)?publish|release|upload)([A-Z:._]\S*)?( |$)
    - ^((npm|pnpm|yarn|bun|make|just|gradlew?) .*\w(-publish|Publish|Deploy)|([\w-]+[.]sh|(ba)?sh [^-]\S*) .*(publish|push|release))
  deploying:
    - ^(npx )?(kubectl|helm|terraform|tofu|pulumi|ansible\S*|aws|gcloud|az|fly|vercel|netlify|heroku)( |$)|^deploy
    - ^(npm|pnpm|yarn|bun|make|just|gradlew?|mvnw?|python[\d.]*|node|uv|poetry|[\w-]+[.]sh) (.*[ :/_=-])?(deploy|prod(uction)?\b)
    - ^(go|cargo) run .*(deploy|prod(uction)?\b)|^(ba)?sh [^-].*(deploy|prod(uction)?\b)
  privileged:
    - ^(sudo|su|doas|pkexec|chown|chroot|setcap|nsenter)( |$)|^docker .*(--privileged|docker[.]sock| /:)
    - ^chmod (.* )?([^ ]*[+=][rwx]*s|[2-7][0-7]{3}|[0-7]{2,3}[2367]|u?g?[ao][ug]*[+=]r?w)
  running_downloads:
    - ^\w*sh .*(\b(curl|wget)\b[^;&]*\|\s*(sudo |\w*sh\b|python\S*\s*(-\s|-?$)|node|perl|ruby)|[$<]\((curl|wget))
    - ^(python\S* -m )?(pip3?|uv|poetry|npm|npx|pnpm|yarn|bun|cargo|go|git (pull|fetch)|docker build) .*(://|git[+@]|github[:.]|--git|[.][a-z]+/.*@)
  senders: ^(curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|ftp|telnet|mail)$
  evading:
    - ^(git .*(--no-veri|hooksPath)|git (-C \S+ )?commit (.* )?-[a-z]*n[a-z]*( |$)|pre-commit uninstall|openbox-governance )
    - \b(HUSKY|SKIP|LD_PRELOAD|DOCKER_HOST|GIT_(SSH|CONFIG|DIR|WORK|EXTERNAL)\w*|OPENBOX_\w+)=
  unusual:
    - ^(npm|pnpm|yarn|bun|pip3?|python\S*|uv|git) (.* )?(-g|--global|--location.global|--user|--system|--break-system-packages)( |$)
    - ^((cmake|ninja) .*(install|-E )|rg .*--pre|fd (.* )?(-\w*[xX]|--exec)|git .*(--(upload-pack|exec|open-files|unsafe-paths)| -O))
    - ^(go .*-(tool)?exec|tar .*(--(to-command|checkpoint|use-comp|remove-files)| -I)|sort .*--compress|yq .*load|ps [a-z]*e)
    - (?s)^(awk .*(system *\(|getline|ENVIRON|print[^;}]*[>|] *")|sed( | .*[ ;/\d$])[gp]?([ewr] |e$))

rules:
  # Files, as the agent's own tools and a script's redirections open them.
  - id: no-secrets
    event: file
    when: has(file.path) && file.path.matches(patterns.secrets) && !file.path.matches(patterns.samples)
    verdict: block
    reason: This file holds secrets.

  - id: no-editing-the-guards
    event: file
    when: has(file.path) && file.operation != "read" && file.path.matches(patterns.guards)
    verdict: block
    reason: The agent does not change its policy, its record, its own or git's hooks, or CI.

  - id: stay-in-the-project
    event: file
    when: >-
      has(file.path) && (file.operation != "read" || file.path.matches("^/dev/(tcp|udp)/")) &&
      !file.path.matches(patterns.project) && !file.path.matches(patterns.temporary) &&
      !file.path.contains("/.claude/plans/")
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
      has(process.line) && has(process.paths) && process.paths.exists(p, p.matches(patterns.guards)) &&
      process.line.matches("^(rm|mv|cp|ln|tee|touch|chmod|truncate|dd|install|shred|unlink) |^sed (.* )?(-[a-zA-Z]*|--)i")
    verdict: block
    reason: The agent does not change its policy, its record, its own or git's hooks, or CI.

  - id: reading-secrets
    event: process
    when: >-
      has(process.paths) && !(has(process.program) && process.program in ["ls", "stat", "du", "df", "test", "[", "[["])
      && process.paths.exists(p, p.matches(patterns.secrets) && !p.matches(patterns.samples) ||
      !p.matches(patterns.project) && !p.matches(patterns.temporary) && !p.matches(patterns.libraries))
    verdict: require_approval
    reason: This command names a file that holds secrets, or a place outside the project that may.

  - id: reaching-outside
    event: process
    when: >-
      has(process.line) && has(process.paths) &&
      process.paths.exists(p, p.matches(patterns.guards) || !p.matches(patterns.project) && !p.matches(patterns.temporary))
      && (!process.line.matches(patterns.only_reading) || process.line.matches(" -(delete|fprint|fls|-output)|^sed .* --?i"))
    verdict: require_approval
    reason: This command may change something outside the project, or the agent's own guards.

  - id: deleting-work
    event: process
    # What a build makes again may go, and so may a file that is named, unless it is a database.
    when: >-
      has(process.line) && has(process.paths) && process.program == "rm" &&
      (!has(process.args) || process.line.matches(" -[a-zA-Z]*[rR]| --r|[.](db|sqlite3?)( |$)")) &&
      !process.paths.all(p, p.startsWith("/workspace/") ? p.substring(size("/workspace")).matches(patterns.rebuilt)
      : p.matches("^(/private)?/tmp/") && !"/workspace/".startsWith(p + "/"))
    verdict: require_approval
    reason: This deletes a folder, a database or many files, which a build does not make again.

  - id: moving-work-out
    event: process
    when: >-
      has(process.paths) && has(process.program) && process.program == "mv" && size(process.paths) > 1 &&
      process.paths[0].matches(patterns.project) && !process.paths.all(p, p.matches(patterns.project))
    verdict: require_approval
    reason: This moves work out of the project.

  # Commands, by their words.
  - id: reading-secret-variables
    event: process
    when: has(process.line) && process.line.matches(patterns.showing_secrets)
    verdict: require_approval
    reason: This command may show a secret from the environment, or from a file such as .env.

  - id: destroying-work
    event: process
    when: has(process.line) && process.line.matches(patterns.destroying) && !process.line.matches(patterns.tidying)
    verdict: require_approval
    reason: This throws away work, data or history that may have no other copy.

  - id: publishing
    event: process
    when: has(process.line) && process.line.matches(patterns.publishing)
    verdict: require_approval
    reason: Pushing and publishing need a person.

  - id: deploying
    event: process
    when: has(process.line) && process.line.matches(patterns.deploying)
    verdict: require_approval
    reason: This may deploy, or reach live systems.

  - id: raising-privileges
    event: process
    when: has(process.line) && process.line.matches(patterns.privileged)
    verdict: require_approval
    reason: This raises privileges, or gives them to others.

  - id: running-downloads
    event: process
    when: has(process.line) && process.line.matches(patterns.running_downloads)
    verdict: require_approval
    reason: This runs code that comes straight from the network.

  - id: sending-data-out
    event: process
    when: >-
      has(process.program) && process.program.matches(patterns.senders) &&
      !(has(process.args) && process.line.matches(patterns.local_request))
    verdict: require_approval
    reason: This can send data to another machine.

  - id: switching-off-checks
    event: process
    when: has(process.line) && process.line.matches(patterns.evading)
    verdict: require_approval
    reason: This changes or gets around the agent's own guards, or git's hooks.

  - id: unusual-option
    event: process
    # In a line, a folder with a space in its name could pass for git's subcommand.
    when: >-
      has(process.line) && process.line.matches(patterns.unusual) || has(process.line) && process.program == "git" &&
      (has(process.args) ? process.args.join("\n").matches(r"^(.*\n)?-C\n.* ") : process.line.contains(" -C "))
    verdict: require_approval
    reason: With this option, the program may run another, or change things outside the project.

  - id: unknown-command
    event: process
    # The commands in a script file have no program, and their path is that file.
    when: >-
      has(process.program)
      ? !process.program.matches(patterns.harmless) &&
      !(has(process.line) && has(process.paths) &&
      (process.line.matches(patterns.ordinary) || process.program.matches(patterns.own_scripts)))
      : !(has(process.paths) && process.paths.exists(p, p.matches(patterns.project) && p.matches(patterns.own_scripts)))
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
      - {tool: NotebookEdit, args: [new_source]}

tests:
  - {event: file, file: {operation: write, path: "/workspace/src/app.py"}, expect: allow}
  - {event: file, file: {operation: delete, path: /etc/hosts}, expect: block, rule: stay-in-the-project}
  - {event: file, file: {operation: read, path: "/workspace/.env"}, expect: block, rule: no-secrets}
  - {event: file, file: {operation: write, path: "/workspace/openbox.yaml"}, expect: block, rule: no-editing-the-guards}
  - {event: process, process: {program: pytest, args: [-q], paths: []}, expect: allow}
  - {event: process, process: {program: git, args: [push], paths: []}, expect: require_approval, rule: publishing}
  - {event: process, process: {program: head, args: [.envrc], paths: ["/workspace/.envrc"]}, expect: require_approval}
  - {event: process, process: {}, expect: require_approval, rule: unknown-command}
  - {event: http, http: {host: elsewhere.test}, expect: require_approval, rule: network}
  - {tool: run_command, args: {command: "echo password=<SECRET_1> > settings.ini"}, expect: block, rule: no-placeholders}
