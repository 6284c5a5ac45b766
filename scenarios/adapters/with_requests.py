"""The `requests` stack: a `Session` for each host."""

from typing import Any

import requests
from flakeline_http import BODY, METHOD, check, url
from flakeline_worker import OPTIONS, Pool, Task, keepalive_options, serve
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection
from urllib3.util import Retry


class Adapter(HTTPAdapter):
    def init_poolmanager(self, *arguments: Any, **settings: Any) -> None:
        settings["socket_options"] = [*HTTPConnection.default_socket_options, *keepalive_options()]
        super().init_poolmanager(*arguments, **settings)


def open_session(task: Task) -> requests.Session:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, Adapter(max_retries=Retry(OPTIONS["retries"]) if OPTIONS.get("retries") else 0))
    return session


def perform(task: Task) -> None:
    timeouts = (OPTIONS.get("connect_timeout", OPTIONS.get("timeout")), OPTIONS.get("timeout"))
    with sessions.lend(task) as session:
        response = session.request(METHOD, url(task), data=BODY, timeout=timeouts)
    check(response.status_code, response.content)


# The library has no expiry of its own, so `pool_idle` replaces the session, as people do by hand.
sessions = Pool(open_session, requests.Session.close, OPTIONS.get("pool_idle"))
serve(["requests", "urllib3"], perform)
