"""Sets one option of each adapter in the named folder, and compares the rest with the library's own."""

import os
import runpy
import socket
import sys
from typing import Any
from unittest.mock import patch

import aiohttp
import redis

sys.path.insert(0, sys.argv[1])
os.environ.update(FLAKELINE_OPTIONS="{}", FLAKELINE_USER="a", FLAKELINE_PASSWORD="b")
os.environ.update(FLAKELINE_AUTH="", FLAKELINE_TLS="false")
worker = __import__("flakeline_worker")
TASK = worker.Task(0, "localhost", 1)


def adapter(name: str, **options: Any) -> dict[str, Any]:
    worker.OPTIONS.clear()
    worker.OPTIONS.update(options)
    with patch.object(worker, "serve"):
        return runpy.run_path(f"{sys.argv[1]}/with_{name}.py")


def aiohttp_keeps_its_total() -> None:
    loaded = adapter("aiohttp", connect_timeout=2)
    with loaded["sessions"].lend(TASK) as session:
        assert (session.timeout.total, session.timeout.sock_connect) == (
            aiohttp.client.DEFAULT_TIMEOUT.total,
            2,
        )


def redis_keeps_its_backoff() -> None:
    retry, usual = adapter("redis_py", retries=1)["open_client"](TASK).get_retry(), redis.Redis().get_retry()
    assert (retry.get_retries(), retry._backoff) == (1, usual._backoff) and usual.get_retries() > 1


def redis_keeps_its_number_of_probes() -> None:
    client = adapter("redis_py", keepalive=7)["open_client"](TASK)
    timers = client.connection_pool.make_connection().socket_keepalive_options
    assert (timers[socket.TCP_KEEPIDLE], timers[socket.TCP_KEEPCNT]) == (7, 3)


def pywinrm_keeps_its_poll() -> None:
    with patch("winrm.Session") as session:
        session().run_cmd().status_code = 0
        adapter("pywinrm", timeout=90)["attempt"](TASK)
    assert [session.call_args.kwargs[f"{name}_timeout_sec"] for name in ("read", "operation")] == [90, 20]


def pypsrp_keeps_its_poll() -> None:
    with patch("pypsrp.client.Client") as client:
        client().__enter__().execute_ps.return_value = ("", None, False)
        adapter("pypsrp", timeout=90)["attempt"](TASK)
    assert [client.call_args.kwargs[f"{name}_timeout"] for name in ("read", "operation")] == [90, 20]


checks = [check for name, check in list(globals().items()) if "_keeps_" in name]
for check in checks:
    check()
print(len(checks), "checked")
