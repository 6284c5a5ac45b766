"""A careful worker that POSTs over a kept connection. Its argument plants one defect in it."""

import http.client
import json
import select
import socket
import sys

DEFECT = sys.argv[1]
TIMEOUT = None if DEFECT == "no-timeout" else 3
kept = None
cached = None


def connect(host, port):
    global cached
    for attempts_left in (1, 0):
        try:
            if cached is None or DEFECT != "endless-cache":
                cached = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            for found in cached:
                connection = http.client.HTTPConnection(*found[4][:2], timeout=TIMEOUT)
                try:
                    connection.connect()
                    return connection
                except OSError:
                    if found is cached[-1]:
                        raise
        except OSError:
            if not attempts_left:
                raise


def post(task):
    global kept
    connection, kept = kept, None
    if connection is None or connection.sock is None or select.select([connection.sock], [], [], 0)[0]:
        connection = connect(task["host"], task["port"])
    connection.request("POST", "/charge", json.dumps({"order": task["op"]}).encode())
    try:
        connection.getresponse().read()
    except http.client.IncompleteRead:
        if DEFECT != "short-body":
            raise
    kept = connection


for line in sys.stdin:
    task = json.loads(line)
    for _ in range(2 if DEFECT == "blind-retry" else 1):
        try:
            post(task)
            result = {"ok": True}
            break
        except (OSError, http.client.HTTPException) as error:
            if DEFECT == "uncaught" and isinstance(error, ConnectionResetError):
                raise
            result = {"ok": False, "error": repr(error)}
    print(json.dumps({"op": task["op"], **result}), flush=True)
