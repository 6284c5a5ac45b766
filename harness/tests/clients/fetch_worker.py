"""A worker on http.client, with a new connection each time. It logs its own exceptions to the named file."""

import http.client
import json
import sys

with open(sys.argv[1], "a", buffering=1) as log:
    for line in sys.stdin:
        task = json.loads(line)
        result = {"op": task["op"], "ok": True}
        connection = http.client.HTTPConnection(task["host"], task["port"], timeout=30)
        try:
            connection.request("GET", f"/?op={task['op']}")
            connection.getresponse().read()
        except OSError as error:
            log.write(f"{task['op']} {error.errno}\n")
            result.update(ok=False, error=repr(error))
        connection.close()
        print(json.dumps(result), flush=True)
