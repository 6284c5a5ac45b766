"""The `salt-ssh` stack: each command in raw mode across the fleet. A host that fails a step gets no more."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from flakeline_batch import Results
from flakeline_worker import OPTIONS

FOLDER = Path(sys.argv[1]) / "salt"
MOST_PROBES = 300


def configure() -> list[str]:
    """Writes a master configuration and a roster that keep Salt inside our folder, and lists the hosts."""
    roster = {}
    for name, host in json.loads(Path(os.environ["FLAKELINE_HOSTS"]).read_text()).items():
        roster[name] = {
            **host,
            "priv": os.environ["FLAKELINE_KEY"],
            "ssh_options": [f"UserKnownHostsFile={os.environ['FLAKELINE_KNOWN_HOSTS']}", "UpdateHostKeys=no"],
        }
    FOLDER.mkdir()
    (FOLDER / "roster").write_text(json.dumps(roster))
    master = {"root_dir": str(FOLDER), "ssh_priv": os.environ["FLAKELINE_KEY"], "file_roots": {"base": []}}
    (FOLDER / "master").write_text(json.dumps(master))
    return list(roster)


def skip_packing(version: str) -> None:
    """Salt spends seconds on an archive of itself that raw mode never sends, unless its cache has one."""
    thin = FOLDER / "var/cache/salt/master/thin"
    thin.mkdir(parents=True, exist_ok=True)
    (thin / "thin.tgz").touch()
    (thin / "version").write_text(version.partition(" ")[0])


def salt_ssh(hosts: list[str], command: str) -> dict[str, Any]:
    flags = ["--config-dir", str(FOLDER), "--out=json", "--static", "--raw-shell", "--list", ",".join(hosts)]
    ran = subprocess.run(["salt-ssh", *flags, command], capture_output=True, text=True, check=False)
    try:
        return dict(json.loads(ran.stdout[ran.stdout.index("{") :]))
    except ValueError:
        sys.exit(f"salt-ssh gave no results:\n{ran.stdout}{ran.stderr}")


def error_in(returned: Any) -> str | None:
    if not isinstance(returned, dict):
        return str(returned)
    if returned.get("retcode") == 0:
        return None
    return f"{returned.get('stderr') or returned.get('stdout')}\nretcode={returned.get('retcode')}"


def step(results: Results, hosts: list[str], name: str, command: str, retries: int) -> list[str]:
    """Gives the hosts on which it succeeded."""
    for host in hosts:
        results.tell(host=host, task=name, start=True)
    waiting = hosts
    for retries_left in range(retries, -1, -1):
        returned = salt_ssh(waiting, command)
        errors = {host: error_in(returned.get(host, "salt-ssh left the host out")) for host in waiting}
        waiting = [host for host, error in errors.items() if error is not None]
        for host, error in errors.items():
            if error is None or retries_left == 0:
                results.tell(host=host, task=name, ok=error is None, error=error)
        if not waiting or retries_left == 0:
            break
        time.sleep(OPTIONS.get("backoff", 1))
    return [host for host in hosts if host not in waiting]


def main() -> None:
    results, hosts = Results(), configure()
    said = subprocess.run(["salt-ssh", "--version"], capture_output=True, text=True, check=False).stdout
    version = said.removeprefix("salt-ssh").strip()
    skip_packing(version)
    results.tell(ready=True, versions={"salt-ssh": version})
    if "wait_for" in OPTIONS:
        hosts = step(results, hosts, "wait until ready", OPTIONS["wait_for"], MOST_PROBES)
    for command in OPTIONS.get("commands", ["hostname"]):
        if hosts:
            hosts = step(results, hosts, command, command, OPTIONS.get("retries", 0))


main()
