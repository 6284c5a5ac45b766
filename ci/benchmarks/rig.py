"""What the benchmarks share: servers, load generators, interleaved rounds and tables."""

import os
import re
import resource
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Figure = TypeVar("Figure")

STATEFUL_CLIENT = str(Path(__file__).resolve().parents[2] / "harness/tests/clients/keeps_state.py")
NGINX_PORT = 8080
NGINX_CONFIG = f"""
daemon off; master_process off; user root root; pid nginx.pid; error_log stderr;
events {{ worker_connections 16000; }}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {{ listen 127.0.0.1:{NGINX_PORT} backlog=4096; return 200 "ok\\n"; }}
}}
"""


@dataclass(frozen=True)
class Settings:
    rounds: int
    seconds: int


@contextmanager
def server(command: Sequence[str], port: int) -> Iterator[int]:
    """Gives the process's id once it listens on `port`."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    log = Path(f"{port}.log")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 20
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.02)
            yield process.pid
        finally:
            process.kill()


def is_listening(port: int) -> bool:
    # Not by connecting: iperf3 would take that for a test.
    return bool(output(["ss", "--no-header", "--listening", "--tcp", f"sport = :{port}"]))


def nginx() -> AbstractContextManager[int]:
    Path("nginx.conf").write_text(NGINX_CONFIG)
    return server(["nginx", "-e", "stderr", "-p", str(Path.cwd()), "-c", "nginx.conf"], NGINX_PORT)


def output(command: Sequence[str], given: str | None = None) -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True, timeout=900
    ).stdout


def wrk(port: int, seconds: int, *flags: str, connections: int = 64) -> str:
    said = output(["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", *flags, f"http://127.0.0.1:{port}/"])
    if "Socket errors" in said or "Non-2xx" in said:
        raise SystemExit(f"requests to port {port} failed, so their rate means nothing:\n{said}")
    return said


def requests_per_second(port: int, seconds: int, *, keep_alive: bool) -> float:
    said = wrk(port, seconds, *([] if keep_alive else ["-H", "Connection: close"]))
    return float(re.findall(r"Requests/sec:\s*(\S+)", said)[0])


def fetched_connection(port: int) -> socket.socket:
    """A connection that has carried one request and stays open."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=20)
    connection.sendall(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
    if not connection.recv(4096).startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"port {port} did not answer")
    return connection


def memory(pid: int, field: str) -> int:
    """A figure of the process's status, such as VmRSS, in bytes; nothing for one that has gone."""
    try:
        found = re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[0]) * 1024 if found else 0


def processor_seconds(pid: int) -> tuple[float, float]:
    """What the process has spent in its own code, and in the kernel."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    tick = 1 / os.sysconf("SC_CLK_TCK")
    return int(fields[11]) * tick, int(fields[12]) * tick


def interleave(rounds: int, measures: Mapping[str, Callable[[], Figure]]) -> dict[str, list[Figure]]:
    """Each round takes every measure once and starts with another, so that drift favours none."""
    names = list(measures)
    figures: dict[str, list[Figure]] = {name: [] for name in names}
    for turn in range(rounds * len(names)):
        name = names[(turn + turn // len(names)) % len(names)]
        figures[name].append(measures[name]())
    return figures


def spread(figures: Sequence[float], digits: int = 0) -> str:
    middle, low, high = (f"{pick(figures):,.{digits}f}" for pick in (statistics.median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """Round by round: on a shared machine, only figures taken side by side compare."""
    return spread([one / other for one, other in zip(above, below, strict=True)], 2)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
