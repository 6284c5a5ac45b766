"""Reports a batch client's operations, for the bundled adapters."""

import json
import os
import socket
from typing import Any


class Results:
    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(os.environ["FLAKELINE_RESULTS"])

    def tell(self, **line: Any) -> None:
        """Returns once Flakeline has taken note, so that no traffic can overtake the line."""
        self._socket.sendall(json.dumps(line, default=str).encode() + b"\n")
        self._socket.recv(1)
