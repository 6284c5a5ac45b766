"""The `httpx` stack: a `Client` for each host."""

import httpx
from flakeline_http import BODY, METHOD, check, url
from flakeline_worker import OPTIONS, Pool, Task, given, keepalive_options, serve

# Loading the certificates takes longer than a request, so the clients share them.
CONTEXT = httpx.create_ssl_context()


def open_client(task: Task) -> httpx.Client:
    limits = httpx.Limits(
        max_connections=100, max_keepalive_connections=20, **given(keepalive_expiry="pool_idle")
    )
    is_http2 = OPTIONS.get("http") == "2"
    transport = httpx.HTTPTransport(
        verify=CONTEXT,
        limits=limits,
        http1=not is_http2,
        http2=is_http2,
        socket_options=keepalive_options(),
        **given(retries="retries"),
    )
    client = httpx.Client(transport=transport, **given(timeout="timeout"))
    if "connect_timeout" in OPTIONS:
        client.timeout = httpx.Timeout(client.timeout.read, connect=OPTIONS["connect_timeout"])
    return client


def perform(task: Task) -> None:
    with clients.lend(task) as client:
        response = client.request(METHOD, url(task), content=BODY)
    check(response.status_code, response.content)


clients = Pool(open_client, httpx.Client.close)
serve(["httpx"], perform)
