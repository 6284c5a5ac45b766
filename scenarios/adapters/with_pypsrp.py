"""The `pypsrp` stack: `Client.execute_ps` for each operation."""

import math
import os

from flakeline_worker import OPTIONS, Task, default_of, given, serve, with_retries
from pypsrp.client import Client
from pypsrp.wsman import WSMan

AUTH = OPTIONS.get("auth", os.environ["FLAKELINE_AUTH"]) or "basic"


def attempt(task: Task) -> None:
    settings = given(reconnection_retries="reconnection_retries", reconnection_backoff="reconnection_backoff")
    if "timeout" in OPTIONS:
        seconds = max(2, math.ceil(OPTIONS["timeout"]))
        # The host must answer a poll before the read gives up.
        poll = min(seconds - 1, default_of(WSMan, "operation_timeout"))
        settings.update(connection_timeout=seconds, read_timeout=seconds, operation_timeout=poll)
    settings.update(username=os.environ["FLAKELINE_USER"], password=os.environ["FLAKELINE_PASSWORD"])
    settings.update(
        ssl=os.environ["FLAKELINE_TLS"] == "true", encryption="never" if AUTH == "basic" else "auto"
    )
    with Client(task.host, port=task.port, auth=AUTH, **settings) as client:
        _, streams, had_errors = client.execute_ps(task.command)
    if had_errors:
        raise RuntimeError("; ".join(map(str, streams.error)) or "the pipeline failed")


serve(["pypsrp"], lambda task: with_retries(lambda: attempt(task)))
