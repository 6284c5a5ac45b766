"""What the HTTP adapters share."""

import os

from flakeline_worker import OPTIONS, Task, WrongResponse

METHOD: str = OPTIONS.get("method", "GET")
BODY = b"{}" if METHOD in ("POST", "PUT", "PATCH") else None
PATH: str = OPTIONS.get("path", "/")


def url(task: Task) -> str:
    scheme = OPTIONS.get("scheme", "https" if os.environ["FLAKELINE_TLS"] == "true" else "http")
    return f"{scheme}://{task.host}:{task.port}{PATH}{'&' if '?' in PATH else '?'}op={task.op}"


def check(status: int, body: bytes) -> None:
    """A success must carry the right response. Only a simulated host without routes has a known one."""
    if not 200 <= status < 300:
        raise RuntimeError(f"HTTP {status}")
    if os.environ["FLAKELINE_KNOWN_BODIES"] != "true" or METHOD == "HEAD":
        return
    size = PATH.partition("?")[0].removeprefix("/bytes/")
    expected = (bytes(range(251)) * (int(size) // 251 + 1))[: int(size)] if size.isdigit() else b"ok\n"
    if body != expected:
        raise WrongResponse(f"the library accepted {len(body)} bytes that are not the {len(expected)} sent")
