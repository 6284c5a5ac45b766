"""explored.py FLAW HOST: an HTTP client with one planted flaw, or with none if FLAW is `careful`."""

import http.client
import os
import sys
import uuid

FLAW, HOST = sys.argv[1:]
KEY = uuid.uuid4().hex


def call(method, path, *, attempts=4, key=lambda: KEY, patience=(2, 2), read=http.client.HTTPResponse.read):
    """`patience` is the time-out of the first attempt, and of the later ones."""
    errors = []
    for attempt in range(attempts):
        connection = http.client.HTTPConnection(HOST, timeout=patience[attempt > 0])
        try:
            connection.request(method, path, headers={"Idempotency-Key": key()} if key else {})
            response = connection.getresponse()
            read(response)
            if response.status == 200:
                return
            errors.append(f"status {response.status}")
        except (OSError, http.client.HTTPException) as error:
            errors.append(type(error).__name__)
        finally:
            connection.close()
    sys.exit(f"gave up: {' and '.join(errors)}")


if FLAW == "careful":
    call("POST", f"/orders/{uuid.uuid4()}")
elif FLAW == "status-only":
    call("GET", "/bytes/900", read=lambda response: None)
elif FLAW == "no-key":
    call("POST", "/orders", key=None)
elif FLAW == "new-key":
    call("POST", "/orders", key=lambda: uuid.uuid4().hex)
elif FLAW == "same-key":
    call("POST", "/orders")
elif FLAW == "no-timeout":
    call("GET", "/config", patience=(None, None))
elif FLAW == "retry-waits":
    call("GET", "/config", patience=(2, None))
elif FLAW == "short-read":
    call("GET", "/bytes/900", read=lambda response: response.read(900) + response.read(1))
elif FLAW == "one-retry":
    call("GET", "/config", attempts=2)
elif FLAW == "forgets-a-retry":
    call("GET", "/config")
    call("GET", "/users", attempts=1)
    call("POST", "/orders", attempts=1, key=None)
elif FLAW == "wanders":
    call("GET", "/config")
    if not os.path.exists("cache"):
        call("GET", "/a")
        open("cache", "w").close()
