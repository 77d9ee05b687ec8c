"""An application on gevent, for test_gevent.py. Run as `greenlets.py WHEN OPTIONS STORE`, it prints what happened."""

import json
import sys

when, options, store = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]


def patch_if(moment):
    if moment == when:
        from gevent import monkey

        monkey.patch_all()


patch_if("first")
from openbox_governance import Governance, GovernanceBlockedError  # noqa: E402
from openbox_governance.approvals import Approvals  # noqa: E402
from openbox_governance.store import open_store  # noqa: E402

patch_if("after our import")
governance, second = Governance(**options), Governance(**options)
heard = []
governance.subscribe(heard.append)
patch_if("after Governance()")

import asyncio  # noqa: E402
import os  # noqa: E402
import socket  # noqa: E402
import subprocess  # noqa: E402
from concurrent.futures import ThreadPoolExecutor  # noqa: E402

import gevent  # noqa: E402

listener = socket.create_server(("127.0.0.1", 0))
pool = ThreadPoolExecutor(1)


def write():
    open("forbidden", "w").close()


WORK = {
    "file": write,
    "process": lambda: subprocess.run(["touch", "forbidden"]),
    "socket": lambda: socket.socket().connect(listener.getsockname()),
    "connection": lambda: socket.create_connection(listener.getsockname()),
    "fork": lambda: os.fork() or os._exit(0),
    "greenlet": lambda: gevent.spawn(write).join(),
    "gevent's pool": lambda: gevent.get_hub().threadpool.spawn(write).wait(),
    "executor": lambda: pool.submit(write).exception(),
}


def outcome(of, name, work):
    try:
        of.tool(lambda: work() and None, name=name)()
    except GovernanceBlockedError:
        return "refused"
    return "ran"


payer = gevent.spawn(outcome, governance, "pay", lambda: None)
others = {name: gevent.spawn(outcome, governance, "work", work) for name, work in WORK.items()}
others["second Governance"] = gevent.spawn(outcome, second, "work", write)
desk = Approvals(open_store(store))
while not (desk.pending() or payer.dead):
    gevent.sleep(0.01)
seen = {name: greenlet.get() for name, greenlet in others.items()}
seen |= {f"{name} again": outcome(governance, "work", work) for name, work in WORK.items()}
results = {"inside": seen, "left a trace": os.path.exists("forbidden"), "payer waited": not payer.dead}
results["asyncio"] = asyncio.run(asyncio.sleep(0, "ran"))
results["outside a run"] = pool.submit(write).exception() is None
desk.approve(desk.pending()[0].id, by="finance")
results["payer"] = payer.get()
governance.close()
second.close()
print(json.dumps(results | {"heard": bool(heard), "dropped": governance.dropped_events}))
