"""The worker protocol, for the bundled adapters."""

import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

# Only what the scenario sets is here, so that everything else stays at the library's own default.
OPTIONS: dict[str, Any] = json.loads(os.environ["FLAKELINE_OPTIONS"])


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


def given(**names: str) -> dict[str, Any]:
    """Keyword arguments for the options that are set: each parameter with the name of its option."""
    return {parameter: OPTIONS[option] for parameter, option in names.items() if option in OPTIONS}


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


def serve(packages: list[str], perform: Callable[[Task], None]) -> None:
    """Runs each operation on a thread, until standard input closes."""
    # A library that prints must not corrupt the results.
    results, sys.stdout = sys.stdout, sys.stderr
    lock = threading.Lock()

    def say(line: dict[str, Any]) -> None:
        with lock:
            results.write(json.dumps(line) + "\n")
            results.flush()

    def run(task: Task) -> None:
        try:
            perform(task)
        except WrongResponse as error:
            say({"op": task.op, "ok": False, "class": "wrong_response", "error": str(error)})
        except Exception as error:
            say({"op": task.op, "ok": False, "error": describe(error)})
        else:
            say({"op": task.op, "ok": True})

    python = ".".join(map(str, sys.version_info[:3]))
    say({"ready": True, "versions": {"python": python, **{name: version(name) for name in packages}}})
    with ThreadPoolExecutor(max_workers=10_000) as threads:
        for line in sys.stdin:
            fields = json.loads(line)
            threads.submit(run, Task(fields["op"], fields["host"], fields["port"]))
