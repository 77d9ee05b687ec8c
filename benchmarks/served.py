"""The real `serve` command on a free loopback port, for a benchmark."""

import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path

from openbox_governance.store import keys, open_store


@contextlib.contextmanager
def served(home, policy, *flags):
    """Yields the address and an agent's key. The server's store is `server.db` in `home`."""
    home = Path(home)
    (home / "policy.yaml").write_text(policy)
    with open_store(home / "server.db") as store, store.write() as tx:
        key = keys.create(tx, "bench", "agent")[1]
    given = ["--policy", "policy.yaml", "--store", "server.db", "--port", "0", *flags]
    command, log = [sys.executable, "-m", "openbox_governance", "serve", *given], home / "server.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=home, stdout=output, stderr=output) as server:
        try:
            while not (address := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", log.read_text())):
                if server.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.02)
            yield address[0], key
        finally:
            server.kill()
