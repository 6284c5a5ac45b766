"""Runs the groups of benchmarks that are asked for. `ci/bench` is the way in."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import coverage
import logs
import proxies
import runs
from rig import Settings, nginx

GROUPS: dict[str, Callable[[Settings], None]] = {
    "proxy": proxies.traffic,
    "latency": proxies.latency,
    "runs": runs.rates,
    "fleet": runs.large_fleet,
    "long": runs.long_runs,
    "fit": logs.reading,
    "coverage": coverage.coverage,
    "ansible": coverage.coverage_with_ansible,
}


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(": ")[1] for line in lines if line.startswith("model name")), os.uname().machine)
    return f"{len(os.sched_getaffinity(0))} cores ({model}), Linux {os.uname().release}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/bench")
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; all by default")
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 100), metavar="N")
    parser.add_argument(
        "--seconds", type=int, default=2, choices=range(1, 600), metavar="N", help="of a round"
    )
    args = parser.parse_args()
    for group in set(args.groups) - set(GROUPS):
        parser.error(f"there is no group `{group}`; the choices are {', '.join(GROUPS)}")
    if os.getpid() != 1:
        parser.error("run ci/bench, which makes the namespaces")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(130))
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    print(f"{machine()}; medians of {args.rounds} interleaved rounds, and their range.")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with nginx():
            for group in args.groups or GROUPS:
                GROUPS[group](Settings(args.rounds, args.seconds))


main()
