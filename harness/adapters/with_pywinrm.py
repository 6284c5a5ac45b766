"""The `pywinrm` stack: `Session.run_cmd` for each operation."""

import math
import os

import winrm
from flakeline_worker import OPTIONS, Task, serve, with_retries


def attempt(task: Task) -> None:
    timeouts = {}
    if "timeout" in OPTIONS:
        seconds = max(2, math.ceil(OPTIONS["timeout"]))
        timeouts = {"read_timeout_sec": seconds, "operation_timeout_sec": seconds - 1}
    login = (os.environ["FLAKELINE_USER"], os.environ["FLAKELINE_PASSWORD"])
    session = winrm.Session(f"http://{task.host}:{task.port}/wsman", login, transport="basic", **timeouts)
    result = session.run_cmd(task.command)
    if result.status_code != 0:
        raise RuntimeError(f"exit status {result.status_code}: {result.std_err.decode(errors='replace')}")


serve(["pywinrm"], lambda task: with_retries(lambda: attempt(task)))
