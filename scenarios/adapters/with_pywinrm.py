"""The `pywinrm` stack: `Session.run_cmd` for each operation."""

import math
import os

import winrm
from flakeline_worker import OPTIONS, Task, default_of, serve, with_retries
from winrm.protocol import Protocol


def attempt(task: Task) -> None:
    timeouts = {}
    if "timeout" in OPTIONS:
        seconds = max(2, math.ceil(OPTIONS["timeout"]))
        # The host must answer a poll before the read gives up.
        poll = min(seconds - 1, default_of(Protocol, "operation_timeout_sec"))
        timeouts = {"read_timeout_sec": seconds, "operation_timeout_sec": poll}
    login = (os.environ["FLAKELINE_USER"], os.environ["FLAKELINE_PASSWORD"])
    session = winrm.Session(f"http://{task.host}:{task.port}/wsman", login, transport="basic", **timeouts)
    result = session.run_cmd(task.command)
    if result.status_code != 0:
        raise RuntimeError(f"exit status {result.status_code}: {result.std_err.decode(errors='replace')}")


serve(["pywinrm"], lambda task: with_retries(lambda: attempt(task)))
