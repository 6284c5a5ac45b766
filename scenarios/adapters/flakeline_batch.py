"""Reports a batch client's operations, for the bundled adapters."""

import json
import os
import re
import socket
from functools import cache
from typing import Any

# The stack's option, which names the tasks or tests to run.
ONLY: list[str] | None = json.loads(os.environ.get("FLAKELINE_OPTIONS", "{}")).get("only")


@cache
def listed() -> re.Pattern[str]:
    entries = (" ".join(entry.split()) for entry in ONLY or [])
    return re.compile("|".join(".*".join(map(re.escape, re.split(r"\*+", entry))) for entry in entries))


def is_listed(name: str, turn: int) -> bool:
    """Whether `only` has the name, or the name with `#` and its turn among those of that name."""
    name = " ".join(name.split())
    return any(listed().fullmatch(form) for form in (name, f"{name} #{turn}"))


class Results:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["FLAKELINE_RESULTS"])

    def tell(self, **line: Any) -> None:
        """Returns once Flakeline has taken note, so that no traffic can overtake the line."""
        self._socket.sendall(json.dumps(line, default=str).encode() + b"\n")
        self._socket.recv(1)
