"""The `aiohttp` stack: a `ClientSession` for each host, all on one event loop."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

import aiohttp
from flakeline_http import BODY, METHOD, check, url
from flakeline_worker import Pool, Task, given, serve, with_retries

T = TypeVar("T")
LOOP = asyncio.new_event_loop()


def on_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, LOOP).result()


async def open_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(**given(keepalive_timeout="pool_idle", ttl_dns_cache="dns_cache"))
    usual = aiohttp.client.DEFAULT_TIMEOUT
    limits = {name: getattr(usual, name) for name in ("total", "connect", "sock_read", "sock_connect")}
    limits.update(given(total="timeout", sock_connect="connect_timeout"))
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(**limits))


async def fetch(session: aiohttp.ClientSession, task: Task) -> None:
    async with session.request(METHOD, url(task), data=BODY) as response:
        check(response.status, await response.read())


def perform(task: Task) -> None:
    with sessions.lend(task) as session:
        with_retries(lambda: on_loop(fetch(session, task)))


threading.Thread(target=LOOP.run_forever, daemon=True).start()
sessions = Pool(lambda task: on_loop(open_session()), lambda session: on_loop(session.close()))
serve(["aiohttp"], perform)
