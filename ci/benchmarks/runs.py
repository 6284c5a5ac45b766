"""Whole runs through the binary, in the sandbox and with the history on, timed from outside."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import rig
from rig import NGINX_PORT, Settings

# Rules with this probability are drawn at every opportunity and never fire.
NEVER = 1e-15
GATE = ["kind = 'refuse'"]
MIXED = [
    *GATE,
    "kind = 'reset'",
    "kind = 'close', at = 'response'",
    "kind = 'dns'",
    "kind = 'latency', delay = '1s'",
    "kind = 'idle', after = '1h'",
    "kind = 'status'",
    "kind = 'stall'",
]
CURLS_AT_ONCE = 4
KEPT = 9000


@dataclass(frozen=True)
class Run:
    seconds: float
    # The sum of the peaks of Flakeline's processes.
    megabytes: float
    report: Any

    @property
    def rate(self) -> float:
        return float(self.report["operations"]) / self.seconds


def descendants(pid: int) -> list[int]:
    try:
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
    except OSError:
        return []
    return [pid, *(found for child in children for found in descendants(child))]


def flakeline(command: str, *words: str, every: float = 0.2, mode: str = "sandbox") -> Run:
    """Looks at the processes' memory `every` so many seconds."""
    shutil.rmtree("out", ignore_errors=True)
    peaks: dict[int, int] = {}
    start = time.monotonic()
    line = ["flakeline", command, "--mode", mode, "--seed", "1", "--out", "out", *words]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        while time.monotonic() - start < 3600:
            try:
                said, _ = process.communicate(timeout=every)
                break
            except subprocess.TimeoutExpired:
                for pid in descendants(process.pid):
                    peaks[pid] = max(peaks.get(pid, 0), rig.memory(pid, "VmHWM"))
        else:
            process.kill()
            raise SystemExit("the run took more than an hour")
    seconds = time.monotonic() - start
    report = (
        json.loads(Path("out/report.json").read_text())["variants"][0] if process.returncode == 0 else None
    )
    if not report or report["failures"]:
        raise SystemExit(f"a run with no fault had failures or trouble:\n{said}")
    return Run(seconds, sum(peaks.values()) / 1e6, report)


def built_in(
    operations: int, *flags: str, pool: bool, rules: Sequence[str] = (), hosts: int = 200, every: float = 0.2
) -> Run:
    faults = (f"{{ name = 'rule-{n}', probability = {NEVER}, {keys} }}" for n, keys in enumerate(rules))
    Path("run.toml").write_text(f"""
        hosts = [{{ count = {hosts}, serve = 'http' }}]
        client = {{ stack = 'hyper', options.pool = {json.dumps(pool)} }}
        load = {{ operations = {operations}, concurrency = 64 }}
        faults = [{", ".join(faults)}]
    """)
    run = flakeline("run", "run.toml", *flags, every=every)
    if run.report["operations"] != operations:
        raise SystemExit(f"operations were left out: {run.report['notes']}")
    return run


def built_in_rates(settings: Settings) -> None:
    def rate(operations: int, pool: bool, rules: Sequence[str]) -> float:
        return built_in(operations * settings.seconds, pool=pool, rules=rules).rate

    for work, operations, pool, rules in [
        ("Kept alive", 100_000, True, []),
        ("A look-up, the SYN gate and a new connection each", 15_000, False, GATE),
    ]:
        measures = {
            "wrk": partial(rig.requests_per_second, NGINX_PORT, settings.seconds, keep_alive=pool),
            work: partial(rate, operations, pool, rules),
            "The same with 50 rules": partial(rate, operations, pool, (MIXED * 7)[:50]),
        }
        beside("wrk", rig.interleave(settings.rounds, measures))


def curl_rates(settings: Settings) -> None:
    count, curl = 300 * settings.seconds, ["curl", "-fsS", "--noproxy", "*"]

    def xargs() -> float:
        start = time.monotonic()
        rig.output(["xargs", "-n1", f"-P{CURLS_AT_ONCE}", *curl], f"http://127.0.0.1:{NGINX_PORT}/\n" * count)
        return count / (time.monotonic() - start)

    def ours(url: str, mode: str = "sandbox") -> float:
        load = ["--hosts", "200", "--operations", str(count), "--concurrency", str(CURLS_AT_ONCE)]
        return flakeline("exec", *load, "--", *curl, url, mode=mode).rate

    measures = {
        "`xargs -P`": partial(xargs),
        "`exec` with curl, given `{address}` as xargs is": partial(ours, "http://{address}/"),
        "The same, looking up `{host}`": partial(ours, "http://{host}/"),
    }
    beside("`xargs -P`", rig.interleave(settings.rounds, measures))
    measures = {
        "the sandbox": partial(ours, "http://{host}/"),
        "The same in intercept mode": partial(ours, "http://{host}/", "intercept"),
    }
    beside("the sandbox", rig.interleave(settings.rounds, measures))


def beside(peer: str, figures: dict[str, list[float]]) -> None:
    theirs = figures.pop(peer)
    for work, ours in figures.items():
        rig.row(work, rig.spread(ours), peer, rig.spread(theirs), rig.ratio(ours, theirs))


def rates(settings: Settings) -> None:
    rig.heading("Work", "Operations/s", "Beside", "Its rate", "Ratio")
    built_in_rates(settings)
    curl_rates(settings)


def seconds_and_megabytes(*words: str) -> str:
    start = time.monotonic()
    with subprocess.Popen(["flakeline", *words], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise SystemExit(f"flakeline {words[0]} failed")
    return f"{time.monotonic() - start:.2f} s, {usage.ru_maxrss / 1000:.0f} MB"


def readers() -> str:
    """What the commands that read the latest run take, one after the other."""
    shutil.rmtree("merged", ignore_errors=True)
    lines = [["report", "out"], ["merge", "out", "--out", "merged"], ["compare", "out", "out"]]
    return "; ".join(seconds_and_megabytes(*line) for line in lines)


def kept_by_worker(operations: int) -> Run:
    Path("run.toml").write_text(f"""
        hosts = [{{ count = {KEPT}, serve = 'http' }}]
        client = {{ worker = {json.dumps(["python3", rig.STATEFUL_CLIENT, "plain"])}, workers = 1 }}
        load.operations = {operations}
    """)
    return flakeline("run", "run.toml")


def large_fleet(settings: Settings) -> None:
    rig.heading(
        "Hosts, with eight rules", "One operation", "One on each host", "`report`; `merge`; `compare`"
    )
    for hosts in (10_000, 100_000, 250_000):
        run = partial(built_in, pool=False, rules=MIXED, hosts=hosts, every=0.02)
        first = [run(1) for _ in range(settings.rounds)]
        seconds, megabytes = [one.seconds for one in first], [one.megabytes for one in first]
        visit = run(hosts, "--shard=1/1")
        started = f"{rig.spread(seconds, 2)} s, {rig.spread(megabytes)} MB"
        rig.row(f"{hosts:,}", started, f"{visit.seconds:.1f} s, {visit.megabytes:.0f} MB", readers())
    rig.heading(f"{KEPT:,} kept connections", "The fleet's process, MB", "KiB for each")
    clients: dict[str, Callable[[int], Run]] = {
        "From a worker": kept_by_worker,
        "From the built-in client, with its end of them": partial(built_in, pool=True, hosts=KEPT),
    }
    for name, keeping in clients.items():
        kept, idle = (
            keeping(operations).report["usage"]["harness_peak_bytes"] for operations in (2 * KEPT, 1)
        )
        rig.row(name, f"{kept / 1e6:.0f}", f"{(kept - idle) / KEPT / 1024:.1f}")


def long_runs(_: Settings) -> None:
    """One round. The last two runs are the noise floor, with a relay thread for each core."""
    threads = f"--threads={len(os.sched_getaffinity(0))}"
    rig.heading(
        "Run",
        "Time, s",
        "Peak memory, MB",
        "Failures",
        "95% bound on the rate",
        "`report`; `merge`; `compare`",
    )
    for name, run in [
        ("1 million operations, kept alive", partial(built_in, 1_000_000, threads, "--shard=1/1", pool=True)),
        ("10 million, kept alive", partial(built_in, 10_000_000, threads, "--shard=1/1", pool=True)),
        (
            "1 million, with a look-up, the gate and a connection each",
            partial(built_in, 1_000_000, threads, "--shard=1/1", pool=False, rules=GATE),
        ),
    ]:
        done = run()
        bound = f"1 in {1 / done.report['rate']['upper']:,.0f}"
        rig.row(
            name,
            f"{done.seconds:.0f}",
            f"{done.megabytes:.1f}",
            str(done.report["failures"]),
            bound,
            readers(),
        )
