"""The files in `deploy/` and the commands of the deployment page, run without a container engine."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import psycopg
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.certificates import Authority
from tests.serving import tool_start, until

ROOT = Path(__file__).parent.parent.parent
POLICY = "version: 1\nrules: [{id: ask, tool: pay, verdict: require_approval}]\n"


def commands_under(heading):
    section = (ROOT / "docs/guide/deployment.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(r"```sh\n(.*?)\n```", section, re.DOTALL)[1].splitlines()


class Compose:
    """Does what `docker compose` would, with processes on loopback. The current directory stands for `deploy/`."""

    def __init__(self, postgres, stack):
        self._postgres, self._stack, self.running, self.ports = postgres, stack, {}, {}
        settings = {"OPENBOX_PUBLIC_URL": "https://openbox.example.com:8787", "OPENBOX_DB_PASSWORD": "unchecked"}
        text = re.sub(r"\${(\w+):\?[^}]*}", lambda use: settings[use[1]], (ROOT / "deploy/compose.yaml").read_text())
        self._services = yaml.safe_load(text)["services"]
        self.replicas = [name for name in self._services if name != "db"]
        for name in self.replicas:
            with socket.create_server(("127.0.0.1", 0)) as spare:
                self.ports[name] = spare.getsockname()[1]
        made = self._services["db"]["environment"]
        with psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute(f"CREATE ROLE {made['POSTGRES_USER']} LOGIN CREATEDB")
            connection.execute(f"CREATE DATABASE {made['POSTGRES_DB']} OWNER {made['POSTGRES_USER']}")

    def follow(self, heading):
        """Run a section's commands, and return what each printed."""
        return [self._do(line) for line in commands_under(heading)]

    def _do(self, line):
        match shlex.split(line)[2:]:
            case ["build"]:
                return None
            case ["up", *_, "--wait"]:
                return self._up()
            case ["stop", *names]:
                for name in names:
                    self.running[name].terminate()
                return [self.running.pop(name).wait(20) for name in names]
            case ["run", "--rm", "-T", name, *_]:
                program = f"{shlex.quote(sys.executable)} -m openbox_governance "
            case ["exec", "-T", "db" as name, *_]:
                program = ""
            case _:
                raise AssertionError(f"This test does not know: {line}")
        done = self._run(name, program + line.partition(f" {name} ")[2], shell=True)
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        return done.stdout.strip()

    def _up(self):
        assert self._is_healthy("db")
        for name in self.replicas:
            command = [sys.executable, "-m", "openbox_governance", *self._here(name, self._services[name]["command"])]
            with Path(f"{name}.log").open("a") as log:
                process = self.running[name] = subprocess.Popen(command, env=self._environment(name), stderr=log)
            self._stack.callback(process.wait)
            self._stack.callback(process.kill)
        for name in self.replicas:
            until(lambda name=name: self._listens(name))
            assert self._is_healthy(name)

    def _listens(self, name):
        assert self.running[name].poll() is None, Path(f"{name}.log").read_text()
        with socket.socket() as line:
            return line.connect_ex(("127.0.0.1", self.ports[name])) == 0

    def _is_healthy(self, name):
        _, program, *rest = self._here(name, self._services[name]["healthcheck"]["test"])
        return self._run(name, [sys.executable if program == "python" else program, *rest]).returncode == 0

    def _run(self, name, command, **options):
        return subprocess.run(command, env=self._environment(name), capture_output=True, text=True, **options)

    def _here(self, name, words):
        swaps = {"0.0.0.0": "127.0.0.1", "/config/": "config/", "@db:5432": f"@127.0.0.1:{self._postgres.port}"}
        swaps |= {f"{before}8787": f"{before}{self.ports.get(name)}" for before in ("--port=", "127.0.0.1:")}
        return [re.sub("|".join(map(re.escape, swaps)), lambda found: swaps[found[0]], word) for word in words]

    def _environment(self, name):
        if name == "db":
            return {"PATH": str(self._postgres.binaries), "PGHOST": "127.0.0.1", "PGPORT": str(self._postgres.port)}
        given = self._services[name]["environment"]
        return os.environ | dict(zip(given, self._here(name, given.values()), strict=True))


def test_the_deployment_starts_is_backed_up_restored_and_upgraded_and_no_approval_runs_twice(postgres, tmp_path):
    (config := tmp_path / "config").mkdir()
    (config / "openbox.yaml").write_text(POLICY)
    (authority := Authority(config)).issue()
    with contextlib.ExitStack() as stack:
        compose = Compose(postgres, stack)
        _, agent, approver = compose.follow("Start")
        http = stack.enter_context(httpx.Client(verify=authority.trust, trust_env=False, timeout=30))

        def post(replica, path, key, **body):
            url = f"https://127.0.0.1:{compose.ports[replica]}/api/v1/{path}"
            return http.post(url, headers={"authorization": f"Bearer {key}"}, json=body).raise_for_status().json()

        def ask(run_id):
            return post("replica-1", "governance/evaluate", agent, **tool_start("pay", run_id=run_id))["approval_id"]

        def poll(run_id):
            return post("replica-1", "governance/approval", agent, run_id=run_id, activity_id="call")["action"]

        post("replica-2", f"approvals/{ask('paid')}/approve", approver)
        compose.follow("Back up")
        assert poll("paid") == "allow"
        compose.follow("Restore")
        assert poll("paid") == "block"

        waiting = ask("later")
        compose.follow("Upgrade")
        post("replica-2", f"approvals/{waiting}/approve", approver)
        assert poll("later") == "allow"


def test_the_container_file_copies_only_what_is_sent_to_it_and_locks_every_extra_of_the_server():
    lines = (ROOT / "deploy/Containerfile").read_text().splitlines()
    copied = {path for line in lines if line.startswith("COPY ") for path in line.split()[1:-1]}
    assert copied == {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "deploy/requirements.lock").read_text(), re.MULTILINE))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("server", "postgres", "notify", "oidc")]
    for wanted in map(Requirement, sum(extras, project["dependencies"])):
        assert pins.get(canonicalize_name(wanted.name), "0") in wanted.specifier, "Run scripts/lock."
