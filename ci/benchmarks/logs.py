"""How fast `fit` reads a gigabyte of Ansible's output."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

import rig
from rig import Settings

SIZE = 10**9
HOSTS = 500
REFUSAL = (
    "basic: HTTPConnectionPool(host='{host}', port=5985): Max retries exceeded with url: /wsman (Caused by "
    "NewConnectionError('<urllib3.connection.HTTPConnection object at 0x7f{address:010x}>: "
    "Failed to establish a new connection: [Errno 111] Connection refused'))"
)


def play(failure_rate: float, is_yaml: bool) -> Iterator[str]:
    draws = random.Random(1)
    yield "PLAY [Nightly] " + "*" * 65
    for task in range(100):
        yield f"TASK [Step {task}] " + "*" * 65
        for host in (f"fs{number}.corp.test" for number in range(HOSTS)):
            if draws.random() >= failure_rate:
                yield f"ok: [{host}]"
                continue
            message = json.dumps(REFUSAL.format(host=host, address=draws.getrandbits(40)))
            result = f"\n    msg: {message}" if is_yaml else f' {{"changed": false, "msg": {message}}}'
            yield f"fatal: [{host}]: UNREACHABLE! =>{result}"


def reading(_: Settings) -> None:
    """One round, from the page cache."""
    rig.heading("A log of 1 GB", "Tasks", "Time, s")
    log_path = "2026-12-26 05:22:57,555 p=6 u=me n=ansible INFO| {}"
    for name, form, failure_rate, is_yaml in [
        ("Plain output, 0.1% failures", "{}", 0.001, False),
        ("`log_path`, 0.1% failures", log_path, 0.001, False),
        (
            "Colours and a CI system's timestamps",
            "2026-12-26T05:22:57.1234567Z \x1b[0;32m{}\x1b[0m",
            0.001,
            False,
        ),
        ("YAML results, 20% failures", "{}", 0.2, True),
    ]:
        text = "".join(form.format(line) + "\n" for line in play(failure_rate, is_yaml)).encode()
        log = Path("ansible.log")
        with log.open("wb") as file:
            file.writelines([text] * (SIZE // len(text) + 1))
        start = time.monotonic()
        tasks = json.loads(rig.output(["flakeline", "fit", "--json", str(log)]))["operations"]
        rig.row(name, f"{tasks:,}", f"{time.monotonic() - start:.1f}")
        log.unlink()
