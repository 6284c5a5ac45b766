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
def pattern(entry: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, re.split(r"\*+", " ".join(entry.split())))))


def entries_for(name: str, turn: int) -> set[str]:
    """Those of `only` that have the name, or the name with `#` and its turn among those of that name."""
    name = " ".join(name.split())
    forms = (name, f"{name} #{turn}")
    return {entry for entry in ONLY or [] if any(map(pattern(entry).fullmatch, forms))}


class Results:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["FLAKELINE_RESULTS"])

    def tell(self, **line: Any) -> None:
        """Returns once Flakeline has taken note, so that no traffic can overtake the line."""
        self._socket.sendall(json.dumps(line, default=str).encode() + b"\n")
        self._socket.recv(1)
