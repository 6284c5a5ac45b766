"""A worker that sends one request on a new connection, and reports the system's own error."""

import json
import socket
import sys

for line in sys.stdin:
    task = json.loads(line)
    result = {"op": task["op"], "ok": True}
    try:
        # Odd operations block in connect(), and even ones poll.
        with socket.create_connection((task["host"], task["port"]), None if task["op"] % 2 else 200) as sock:
            peer = sock.getpeername()[:2]
            sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
            if not sock.recv(100) or peer != (task["address"], task["port"]):
                result.update(ok=False, error=f"no answer from {peer}")
    except OSError as error:
        result.update(ok=False, error=repr(error))
    print(json.dumps(result), flush=True)
