"""A client that keeps a connection to each host, and is marked by a fault in the way that its argument names.

As a worker: `plain`; `sulks` fails the operation after a failure too; `dies` fails all later ones on
that host; `budget` retries three times in its life. As a batch: `drops` gives each host ten tasks, until one
fails.
"""

import http.client
import json
import sys

HABIT = sys.argv[1]
connections, grudges, budget = {}, {}, 3 if HABIT == "budget" else 0


def fetch(host, port):
    global budget
    if grudges.get(host):
        grudges[host] -= 1
        return False
    try:
        connection = connections.setdefault(host, http.client.HTTPConnection(host, port))
        connection.request("GET", "/")
        return bool(connection.getresponse().read())
    except OSError:
        connections.pop(host).close()
        grudges[host] = {"sulks": 1, "dies": 10**9}.get(HABIT, 0)
        budget -= 1
        return budget >= 0


if HABIT == "drops":
    for number in range(1, int(sys.argv[2]) + 1):
        host = f"host-{number}.fleet.test"
        for _ in range(10):
            ok = fetch(host, 80)
            print(json.dumps({"host": host, "ok": ok}), flush=True)
            if not ok:
                break
else:
    for task in map(json.loads, sys.stdin):
        print(json.dumps({"op": task["op"], "ok": fetch(task["host"], task["port"])}), flush=True)
