"""How often the interval of `--boost` covers a rate that is known exactly, for each shape of client."""

import json
import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

import rig
from rig import STATEFUL_CLIENT, Settings

P = 1e-4
COLUMNS = ["Client", "Weights cover", "Covered", "Mean estimate / truth"]
HYPER = "client.stack = 'hyper'\nload.operations = 1000\n"


def worker(habit: str) -> str:
    command = json.dumps(["python3", STATEFUL_CLIENT, habit])
    return f"load.operations = 1000\nclient.workers = 1\nclient.worker = {command}\n"


# Each shape with its hosts, its keys and its true rate, but for terms that are 10,000 times smaller.
SHAPES = [
    ("A new connection each, one retry", 4, HYPER + "client.options = { pool = false, retries = 1 }", P * P),
    ("A pool, one retry", 4, HYPER + "client.options.retries = 1", P * P),
    ("A pool with `per_host = 4`", 4, HYPER + "load.per_host = 4", P),
    ("A pool at a fixed `rate`", 4, HYPER + "load.rate = '5000/s'", P),
    ("A worker whose next operation fails too", 4, worker("sulks"), P * (2 - 1 / 250)),
    ("A worker that never recovers", 50, worker("dies"), P * 10.5),
    (
        "A batch that drops a failed host",
        50,
        f"client.batch = {json.dumps(['python3', STATEFUL_CLIENT, 'drops', '50'])}",
        P,
    ),
]


def boosted(seed: int) -> Any:
    """The boosted variant's report, unless the run was refused."""
    shutil.rmtree("out", ignore_errors=True)
    line = ["flakeline", "run", "boost.toml", "--boost", "--seed", str(seed), "--out", "out"]
    if subprocess.run(line, capture_output=True, timeout=600, check=False).returncode not in (0, 3):
        return None
    return json.loads(Path("out/report.json").read_text())["variants"][0]


def measure(name: str, scenario: str, truth: float, runs: int) -> None:
    Path("boost.toml").write_text(scenario)
    # Each run may take a hundred seeds, which no other may share. One with no interval is a miss.
    reports = [report for run in range(runs) if (report := boosted(1000 * run + 1))]
    covered = sum(0 < report["rate"]["lower"] <= truth <= report["rate"]["upper"] for report in reports)
    mean = statistics.mean(report["rate"]["estimate"] for report in reports) / truth
    units = sorted({report["boost"]["unit"] for report in reports})
    rig.row(name, ", ".join(units), f"{covered:,} of {runs:,}", f"{mean:.2f}")


def coverage(_: Settings) -> None:
    rig.heading(*COLUMNS)
    for name, hosts, keys, truth in SHAPES:
        faults = f"faults = [{{ kind = 'reset', probability = {P} }}]"
        # The normal interval has no margin, so 100 runs cannot tell 93% from its 95%.
        runs = 1000 if "pool = false" in keys else 100
        measure(name, f"{faults}\nhosts = [{{ count = {hosts}, serve = 'http' }}]\n{keys}", truth, runs)


def coverage_with_ansible(_: Settings) -> None:
    rig.heading(*COLUMNS)
    play = {"hosts": "all", "gather_facts": False, "ignore_unreachable": True, "ignore_errors": True}
    Path("site.yml").write_text(json.dumps([play | {"tasks": [{"name": "one", "raw": "hostname"}] * 100}]))
    scenario = f"""
        faults = [{{ kind = 'refuse', first = 1, probability = {P} }}]
        hosts = [{{ count = 8, serve = 'winrm', auth = ['basic'] }}]
        client = {{ stack = 'ansible', options = {{ playbook = 'site.yml', forks = 8 }} }}
    """
    # Each run takes nearly half a minute.
    measure("Ansible", scenario, P, 30)
