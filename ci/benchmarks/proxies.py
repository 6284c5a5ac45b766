"""`flakeline serve` beside the direct path, HAProxy and, if it is on PATH, Toxiproxy."""

import json
import os
import re
import shutil
import statistics
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import rig
from rig import NGINX_PORT, Settings

IPERF_PORT = 5201
IDLE_CONNECTIONS = 4000
DELAY_MS = 50
CORES = len(os.sched_getaffinity(0))
HAPROXY_CONFIG = """
global
    nbthread {threads}
    maxconn 5000
defaults
    mode tcp
    option splice-auto
    timeout connect 10s
    timeout client 5m
    timeout server 5m
"""
PERCENTILES = """
done = function(summary, latency)
    print(string.format("percentiles %d %d", latency:percentile(50), latency:percentile(99)))
end
"""
# Without pauses, 1,000 requests arrive at once and stay together, so each also waits for all the others.
PAUSES = """
local requests = 0
delay = function()
    requests = requests + 1
    return math.random(0, requests <= 1000 and 1000 or PAUSE)
end
"""


@dataclass(frozen=True)
class Proxy:
    name: str
    # Its API is here, and it forwards the next two ports to nginx and to iperf3.
    port: int
    threads: int = 1

    @property
    def http(self) -> int:
        return self.port + 1

    @property
    def bulk(self) -> int:
        return self.port + 2

    @contextmanager
    def running(self) -> Iterator[int]:
        routes = {self.http: NGINX_PORT, self.bulk: IPERF_PORT}
        if self.name == "HAProxy":
            sections = (
                f"listen p{a}\n bind 127.0.0.1:{a}\n server s 127.0.0.1:{b}\n" for a, b in routes.items()
            )
            Path("haproxy.cfg").write_text(HAPROXY_CONFIG.format(threads=self.threads) + "".join(sections))
            with rig.server(["haproxy", "-db", "-f", "haproxy.cfg"], self.bulk) as pid:
                yield pid
            return
        program = (
            ["flakeline", "serve", f"--threads={self.threads}"]
            if self.name == FLAKELINE.name
            else ["env", "LOG_LEVEL=error", "toxiproxy-server"]
        )
        with rig.server([*program, "-host", "127.0.0.1", "-port", str(self.port)], self.port) as pid:
            for a, b in routes.items():
                self.post(
                    "/proxies", {"name": f"p{a}", "listen": f"127.0.0.1:{a}", "upstream": f"127.0.0.1:{b}"}
                )
            yield pid

    def post(self, path: str, body: object) -> None:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"http://127.0.0.1:{self.port}{path}", json.dumps(body).encode(), timeout=20).close()


FLAKELINE, HAPROXY = Proxy("Flakeline", 9000), Proxy("HAProxy", 9010)
TOXIPROXY = [Proxy("Toxiproxy", 9020)] if shutil.which("toxiproxy-server") else []


def gigabits_per_second(port: int, seconds: int) -> float:
    # A fresh server each time, since one that has just finished a test refuses the next.
    with rig.server(["iperf3", "--server", "--bind", "127.0.0.1", "--port", str(IPERF_PORT)], IPERF_PORT):
        said = rig.output(["iperf3", "-c", "127.0.0.1", "-p", str(port), "-t", str(seconds), "--json"])
    return float(json.loads(said)["end"]["sum_received"]["bits_per_second"]) / 1e9


def kibibytes_per_idle_connection(proxy: Proxy) -> float:
    with proxy.running() as pid, ExitStack() as connections:
        rig.fetched_connection(proxy.http).close()
        before = rig.memory(pid, "VmRSS")
        for _ in range(IDLE_CONNECTIONS):
            connections.enter_context(rig.fetched_connection(proxy.http))
        return (rig.memory(pid, "VmRSS") - before) / IDLE_CONNECTIONS / 1024


def cost(pid: int, before: tuple[float, float], requests: float) -> str:
    spent = (now - then for now, then in zip(rig.processor_seconds(pid), before, strict=True))
    return " + ".join(f"{seconds / requests * 1e6:.1f}" for seconds in spent)


def traffic(settings: Settings) -> None:
    for threads in sorted({1, CORES}):
        traffic_on(threads, settings)


def traffic_on(threads: int, settings: Settings) -> None:
    proxies = [replace(proxy, threads=threads) for proxy in [FLAKELINE, HAPROXY, *TOXIPROXY]]
    rig.heading(
        f"Work, on {threads} thread{'s' * (threads > 1)}",
        "Direct",
        *(proxy.name for proxy in proxies),
        "Flakeline / HAProxy",
    )

    def compare(work: str, measures: dict[str, Callable[[], float]], digits: int) -> dict[str, list[float]]:
        figures = rig.interleave(settings.rounds, measures)
        medians = {name: f"{statistics.median(values):,.{digits}f}" for name, values in figures.items()}
        cells = (medians.get(name, "") for name in ["Direct", *(proxy.name for proxy in proxies)])
        rig.row(work, *cells, rig.ratio(figures[FLAKELINE.name], figures[HAPROXY.name]))
        return figures

    with ExitStack() as servers:
        pids = {proxy.name: servers.enter_context(proxy.running()) for proxy in proxies}
        ports = {"Direct": IPERF_PORT} | {proxy.name: proxy.bulk for proxy in proxies}
        bulk = partial(gigabits_per_second, seconds=settings.seconds)
        compare("Bulk, Gbit/s", {name: partial(bulk, port) for name, port in ports.items()}, 1)
        ports = {"Direct": NGINX_PORT} | {proxy.name: proxy.http for proxy in proxies}
        for work, keep_alive in [("Requests/s on 64 connections", True), ("New connections/s", False)]:
            rate = partial(rig.requests_per_second, seconds=settings.seconds, keep_alive=keep_alive)
            before = {name: rig.processor_seconds(pid) for name, pid in pids.items()}
            rates = compare(work, {name: partial(rate, port) for name, port in ports.items()}, 0)
            costs = (
                cost(pid, before[name], sum(rates[name]) * settings.seconds) for name, pid in pids.items()
            )
            rig.row("µs for each, in the proxy's code + in the kernel", "", *costs, "")
    idle = kibibytes_per_idle_connection
    compare("KiB for each idle connection", {proxy.name: partial(idle, proxy) for proxy in proxies}, 1)


def latency(settings: Settings) -> None:
    """wrk's round trips less the delay, so the error includes wrk's and nginx's own time."""

    def errors(proxy: Proxy | None) -> tuple[float, ...]:
        with ExitStack() as servers:
            if proxy:
                servers.enter_context(proxy.running())
                toxic = {"type": "latency", "attributes": {"latency": DELAY_MS}}
                proxy.post(f"/proxies/p{proxy.http}/toxics", toxic)
            port = proxy.http if proxy else NGINX_PORT
            said = rig.wrk(port, 3 * settings.seconds, "-s", "latency.lua", connections=1000)
        micros = re.findall(r"percentiles (\d+) (\d+)", said)[0]
        return tuple(int(one) / 1000 - (DELAY_MS if proxy else 0) for one in micros)

    rig.heading(f"{DELAY_MS} ms on 1,000 connections", "Through", "Median error, ms", "p99 error, ms")
    for load, pause in [("2,000 requests/s", 900), ("10,000 requests/s", 100), ("All in step", 0)]:
        Path("latency.lua").write_text(PERCENTILES + (PAUSES.replace("PAUSE", str(pause)) if pause else ""))
        measures = {
            proxy.name: partial(errors, proxy) for proxy in [replace(FLAKELINE, threads=CORES), *TOXIPROXY]
        }
        direct = {"Direct, with no delay": partial(errors, None)} if pause else {}
        for name, rounds in rig.interleave(settings.rounds, direct | measures).items():
            rig.row(load, name, *(rig.spread(figures, 1) for figures in zip(*rounds, strict=True)))
