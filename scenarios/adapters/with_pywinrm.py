"""The `pywinrm` stack: `Session.run_cmd` for each operation."""

import math
import os
import subprocess
import threading

import winrm
from flakeline_worker import OPTIONS, Task, default_of, serve, with_retries
from winrm.protocol import Protocol

AUTH = OPTIONS.get("auth", os.environ["FLAKELINE_AUTH"]) or "basic"
SCHEME = "https" if os.environ["FLAKELINE_TLS"] == "true" else "http"
USER, PASSWORD = os.environ["FLAKELINE_USER"], os.environ["FLAKELINE_PASSWORD"]
# Each worker has its own tickets, since `kinit` empties the cache that it fills.
CACHE = f"{os.environ.get('KRB5CCNAME', '').removeprefix('FILE:')}-{os.getpid()}"
KINIT = threading.Lock()


def get_ticket() -> None:
    """pywinrm leaves this to its user, who does it once."""
    with KINIT:
        if not os.path.exists(CACHE):
            os.environ["KRB5CCNAME"] = f"FILE:{CACHE}"
            kinit = subprocess.run(
                ["kinit", USER], input=PASSWORD, text=True, capture_output=True, check=False
            )
            if kinit.returncode != 0:
                raise RuntimeError(kinit.stderr.strip())


def attempt(task: Task) -> None:
    timeouts = {}
    if "timeout" in OPTIONS:
        seconds = max(2, math.ceil(OPTIONS["timeout"]))
        # The host must answer a poll before the read gives up.
        poll = min(seconds - 1, default_of(Protocol, "operation_timeout_sec"))
        timeouts = {"read_timeout_sec": seconds, "operation_timeout_sec": poll}
    if AUTH == "kerberos":
        get_ticket()
    url, trusted = f"{SCHEME}://{task.host}:{task.port}/wsman", os.environ.get("REQUESTS_CA_BUNDLE")
    session = winrm.Session(url, (USER, PASSWORD), transport=AUTH, ca_trust_path=trusted, **timeouts)
    result = session.run_cmd(task.command)
    if result.status_code != 0:
        raise RuntimeError(f"exit status {result.status_code}: {result.std_err.decode(errors='replace')}")


serve(["pywinrm"], lambda task: with_retries(lambda: attempt(task)))
