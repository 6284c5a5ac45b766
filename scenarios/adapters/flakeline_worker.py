"""The worker protocol, for the bundled adapters."""

import inspect
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar

# Only what the scenario sets is here, so that everything else stays at the library's own default.
OPTIONS: dict[str, Any] = json.loads(os.environ["FLAKELINE_OPTIONS"])

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    op: int
    host: str
    port: int

    @property
    def command(self) -> str:
        return str(OPTIONS.get("command", "hostname")).replace("{op}", str(self.op))


class WrongResponse(Exception):
    """The library reported success, and the answer is not what the host sent."""


class Pool(Generic[T]):
    """The library's client object for each host, or with `pool = false` for each operation."""

    def __init__(
        self, make: Callable[[Task], T], close: Callable[[T], object], idle: float | None = None
    ) -> None:
        self._make, self._close, self._idle = make, close, idle
        self._kept: dict[tuple[str, int], tuple[T, float]] = {}

    @contextmanager
    def lend(self, task: Task) -> Iterator[T]:
        key = (task.host, task.port)
        if (
            key in self._kept
            and self._idle is not None
            and time.monotonic() - self._kept[key][1] > self._idle
        ):
            self.forget(task)
        is_kept = OPTIONS.get("pool", True)
        client = self._kept[key][0] if key in self._kept else self._make(task)
        if is_kept:
            self._kept[key] = (client, time.monotonic())
        try:
            yield client
        finally:
            if not is_kept:
                self._close(client)
            elif key in self._kept:
                self._kept[key] = (client, time.monotonic())

    def forget(self, task: Task) -> None:
        if kept := self._kept.pop((task.host, task.port), None):
            self._close(kept[0])


def keepalive_options() -> list[tuple[int, int, int]]:
    """Arguments for `setsockopt`, if the `keepalive` option is set."""
    if "keepalive" not in OPTIONS:
        return []
    seconds = max(1, round(OPTIONS["keepalive"]))
    timers = [(socket.IPPROTO_TCP, name, seconds) for name in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL)]
    return [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), *timers]


def given(**names: str) -> dict[str, Any]:
    """Keyword arguments for the options that are set: each parameter with the name of its option."""
    return {parameter: OPTIONS[option] for parameter, option in names.items() if option in OPTIONS}


def default_of(function: Callable[..., object], parameter: str) -> Any:
    """What the installed release of a library takes for an argument that is left out."""
    return inspect.signature(function).parameters[parameter].default


def with_retries(attempt: Callable[[], None]) -> None:
    """The blind retry that people write around a library which has none."""
    for _ in range(OPTIONS.get("retries", 0)):
        try:
            return attempt()
        except Exception:
            continue
    attempt()


def describe(error: BaseException) -> str:
    """The error and its causes on one line, since libraries often keep the errno in a cause."""
    parts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(parts) < 8:
        text = f"{type(cause).__name__}: {cause}".removesuffix(": ")
        if not any(str(cause) and str(cause) in part for part in parts):
            parts.append(text)
        cause = cause.__cause__ or cause.__context__
    return "; caused by ".join(parts)


def serve(packages: list[str], perform: Callable[[Task], int | None]) -> None:
    """Runs each operation on a thread until the input closes. `perform` may return its executions."""
    # A library that prints must not corrupt the results.
    results, sys.stdout = sys.stdout, sys.stderr
    lock = threading.Lock()

    def say(line: dict[str, Any]) -> None:
        with lock:
            results.write(json.dumps(line) + "\n")
            results.flush()

    def run(task: Task) -> None:
        try:
            executed = perform(task)
        except WrongResponse as error:
            say({"op": task.op, "ok": False, "class": "wrong_response", "error": str(error)})
        except Exception as error:
            say({"op": task.op, "ok": False, "error": describe(error)})
        else:
            say({"op": task.op, "ok": True, "executed": executed})

    python = ".".join(map(str, sys.version_info[:3]))
    say({"ready": True, "versions": {"python": python, **{name: version(name) for name in packages}}})
    with ThreadPoolExecutor(max_workers=10_000) as threads:
        for line in sys.stdin:
            fields = json.loads(line)
            threads.submit(run, Task(fields["op"], fields["host"], fields["port"]))
