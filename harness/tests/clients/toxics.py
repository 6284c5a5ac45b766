"""Checks `flakeline serve` from outside. Takes the API's port and the name of one check."""

import http.client
import json
import os
import random
import socket
import socketserver
import struct
import sys
import threading
import time
from contextlib import suppress

import requests
from toxiproxy import Toxiproxy
from toxiproxy.exceptions import InvalidToxic, NotFound, ProxyExists

PORT = int(sys.argv[1])


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            for chunk in iter(lambda: self.request.recv(1 << 16), b""):
                if chunk == b"reset me":
                    self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    return self.request.close()
                self.request.sendall(chunk)


socketserver.ThreadingTCPServer.daemon_threads = True
socketserver.ThreadingTCPServer.request_queue_size = 500
echo = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
threading.Thread(target=echo.serve_forever, daemon=True).start()
UPSTREAM = f"127.0.0.1:{echo.server_address[1]}"
server = Toxiproxy()
server.update_api_consumer("127.0.0.1", PORT)
session = requests.Session()
session.trust_env = False


def call(method, path, body=None, **headers):
    data = body if isinstance(body, str | None) else json.dumps(body)
    return session.request(method, f"http://127.0.0.1:{PORT}{path}", data=data, headers=headers, timeout=100)


def connect(listen):
    return socket.create_connection(("127.0.0.1", int(listen.rpartition(":")[2])), 100)


def ask(sock, data=b"ping", patience=100):
    """What comes back at the first read, or the error's class."""
    sock.settimeout(patience)
    try:
        sock.sendall(data)
        return sock.recv(1 << 16)
    except OSError as error:
        return type(error)


def read_all(sock):
    sock.settimeout(100)
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))


def raises(kind, action):
    try:
        action()
    except kind:
        return True
    return False


def python_client():
    assert server.running() and b"2.12.0" in server.version()
    proxy = server.create(UPSTREAM, "db")
    assert raises(ProxyExists, lambda: server.create(UPSTREAM, "db"))
    assert len(server.populate([{"name": "cache", "upstream": UPSTREAM, "listen": "127.0.0.1:0"}])) == 1
    assert sorted(server.proxies()) == ["cache", "db"] and server.get_proxy("db").listen == proxy.listen
    sock = connect(proxy.listen)
    assert ask(sock) == b"ping"
    with proxy.down():
        assert raises(ConnectionRefusedError, lambda: connect(proxy.listen)) and sock.recv(1) == b""
    proxy.add_toxic(type="latency", attributes={"latency": 5})
    assert proxy.get_toxic("latency_downstream").attributes == {"latency": 5, "jitter": 0}
    assert raises(InvalidToxic, lambda: proxy.add_toxic(type="gremlins"))
    assert raises(NotFound, lambda: proxy.destroy_toxic("absent"))
    proxy.disable()
    assert server.reset() and proxy.toxics() == {} and ask(connect(proxy.listen)) == b"ping"
    assert server.destroy(proxy) and raises(ConnectionRefusedError, lambda: connect(proxy.listen))
    server.destroy_all()
    assert server.proxies() == {}


def effects():
    proxy = server.create(UPSTREAM, "p")

    def live(kind, stream="downstream", toxicity=1, **attributes):
        """A connection that was in use before the toxic came."""
        server.reset()
        sock = connect(proxy.listen)
        assert ask(sock) == b"ping"
        start = time.monotonic()
        proxy.add_toxic(name="t", type=kind, stream=stream, toxicity=toxicity, attributes=attributes)
        return sock, lambda seconds: time.monotonic() - start >= seconds

    def echoed(sock, data):
        sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
        return read_all(sock) == data

    for stream in ["upstream", "downstream"]:
        sock, took = live("latency", stream, latency=300, jitter=50)
        assert ask(sock) == b"ping" and took(0.25)
        sock, took = live("bandwidth", stream, rate=10)
        assert echoed(sock, os.urandom(4000)) and took(0.39)
        sock, took = live("slow_close", stream, delay=300)
        assert echoed(sock, b"x") and took(0.3)
        sock, took = live("timeout", stream, timeout=300)
        assert sock.recv(1) == b"" and took(0.3)
        sock, took = live("reset_peer", stream, timeout=300)
        assert ask(sock) is ConnectionResetError and took(0.3)
        sock, took = live("slicer", stream, average_size=10, size_variation=5, delay=20_000)
        assert echoed(sock, os.urandom(200)) and took(0.2)
    for kind, attributes in [("bandwidth", {"rate": 0}), ("latency", {"latency": 3_600_000})]:
        sock, _ = live(kind, **attributes)
        assert (
            ask(sock, b"held", 0.3) is TimeoutError and proxy.destroy_toxic("t") and ask(sock, b"") == b"held"
        )
    sock, _ = live("timeout", timeout=0)
    assert ask(sock, b"lost", 0.3) is TimeoutError and proxy.destroy_toxic("t") and read_all(sock) == b""
    sock, _ = live("limit_data", bytes=6)
    assert ask(sock) == b"ping" and call("PATCH", "/proxies/p/toxics/t", {"attributes": {"bytes": 7}}).ok
    assert ask(sock) == b"pin" and read_all(sock) == b""
    sock, _ = live("reset_peer", toxicity=0)
    assert (
        echoed(sock, b"a half-close passes")
        and ask(connect(proxy.listen), b"reset me") is ConnectionResetError
    )
    for extreme in [0, -1, 2**63 - 1, -(2**63)]:
        keys = dict.fromkeys(
            ["latency", "jitter", "rate", "delay", "timeout", "average_size", "size_variation", "bytes"],
            extreme,
        )
        for kind in [
            "latency",
            "bandwidth",
            "slow_close",
            "timeout",
            "reset_peer",
            "slicer",
            "limit_data",
            "noop",
        ]:
            ask(live(kind, **keys)[0], patience=0.02)
    live("limit_data", toxicity=0.5)
    print([ask(connect(proxy.listen)) == b"" for _ in range(40)])


def other_clients():
    made = call(
        "POST",
        "/proxies",
        '{"NAME":"a:b@c","upstream":"x:1","listen":"localhost:0","enabled":null,"toxics":null} junk',
    )
    assert made.status_code == 201 and list(made.json()) == [
        "name",
        "listen",
        "upstream",
        "enabled",
        "Logger",
        "toxics",
    ]
    listen, path = made.json()["listen"], "/proxies/a%3Ab%40c"
    assert listen.startswith("127.0.0.1:") and "X-Toxiproxy-Request-Id" in made.headers
    assert (
        call("POST", path, {**made.json(), "upstream": UPSTREAM, "toxics": None}).json()["listen"] == listen
    )
    toxic = call(
        "POST", f"{path}/toxics", {"name": "", "type": "latency", "toxicity": 0.3, "attributes": None}
    )
    expected = (
        '{"attributes":{"latency":0,"jitter":0},'
        '"name":"latency_downstream","type":"latency","stream":"downstream","toxicity":0.3}'
    )
    assert (toxic.status_code, toxic.text) == (200, expected)
    for method, body in [("POST", {"attributes": {"jitter": 2}}), ("PATCH", {"toxicity": 1, "type": "noop"})]:
        toxic = call(method, f"{path}/toxics/latency_downstream", body)
    assert toxic.json()["attributes"] == {"latency": 0, "jitter": 2} and toxic.text.endswith('"toxicity":1}')
    assert (
        call("POST", f"{path}/toxics", {"type": "noop", "stream": "UpStream"}).json()["name"]
        == "noop_UpStream"
    )
    assert call("POST", f"/flakeline{path}/rules", {"kind": "reset", "every": 2}).ok
    assert [each["type"] for each in call("GET", f"{path}/toxics").json()] == ["noop", "latency"]
    assert [ask(connect(listen)) for _ in range(2)] == [b"ping", ConnectionResetError]
    assert call("GET", "/flakeline/counts").json()["proxies"]["a:b@c"]["reset"] == {
        "opportunities": 2,
        "fired": 1,
    }
    assert (
        'toxiproxy_proxy_received_bytes_total{direction="upstream",listener="127.0.0.1:'
        in call("GET", "/metrics").text
    )

    same = {"name": "a:b@c", "listen": listen, "upstream": UPSTREAM}
    assert len(call("POST", "/populate", [same]).json()["proxies"][0]["toxics"]) == 2
    assert call("POST", "/populate", []).text == '{"proxies":null}'
    before = call("GET", "/proxies").text
    for status, words, request in [
        (400, "bad request body: EOF", ("POST", "/proxies", "")),
        (400, "bad request body", ("POST", path, '{"enabled": false, "listen": 5}')),
        (
            400,
            "bad request body",
            ("PATCH", f"{path}/toxics/latency_downstream", '{"toxicity":0,"attributes":{"latency":1.5}}'),
        ),
        (
            400,
            "missing required field: upstream at proxy 2",
            ("POST", "/populate", [{**same, "name": "new"}, {"name": "x"}]),
        ),
        (400, "stream was invalid", ("POST", f"{path}/toxics", {"type": "?", "stream": ""})),
        (
            400,
            "cannot produce the fault `blackhole`",
            ("POST", f"/flakeline{path}/rules", {"kind": "blackhole"}),
        ),
        (
            400,
            "unknown key `command`",
            ("POST", f"/flakeline{path}/rules", {"kind": "close", "command": ["id"]}),
        ),
        (409, "toxic already exists", ("POST", f"{path}/toxics", {"type": "latency"})),
        (500, "in use", ("POST", "/proxies", {**same, "name": "twin"})),
        (404, '{"error":"proxy not found","status":404}\n', ("GET", "/proxies/absent/toxics")),
        (404, "404 page not found", ("GET", "/absent")),
        (405, "", ("PUT", "/proxies")),
    ]:
        response = call(*request)
        assert response.status_code == status and words in response.text, (request, response.text)
    for header in [{"User-Agent": "Mozilla/5.0"}, {"Origin": "null"}, {"Host": "rebound.test"}]:
        assert call("POST", "/reset", **header).status_code == 403
    assert call("GET", "/proxies").text == before


def bad_listen():
    listen = server.create(UPSTREAM, "p").listen
    port = int(listen.rpartition(":")[2])
    assert call("POST", "/proxies/p/toxics", {"type": "noop"}).ok
    sock, before = connect(listen), call("GET", "/proxies").text
    # The last overlaps the proxy's own address too, so it fails only once the proxy has given way.
    neighbour = socket.create_server(("127.0.0.2", port))
    for bad in ["no port", "127.0.0.1:99999", UPSTREAM, f"0.0.0.0:{port}"]:
        change = {"name": "p", "listen": bad, "upstream": "127.0.0.1:1"}
        for path, body in [("/proxies/p", change), ("/populate", [change])]:
            assert call("POST", path, body).status_code == 500 and call("GET", "/proxies").text == before
            assert ask(sock) == ask(connect(listen)) == b"ping"
    change = {"name": "p", "listen": "no port", "upstream": UPSTREAM, "enabled": False}
    assert not call("POST", "/proxies/p", change).ok and not call("POST", "/populate", [change]).ok
    assert call("GET", "/proxies").text == before
    neighbour.close()


def wildcards():
    for listen in ["0.0.0.0:0", ":0", "", "[::]:0"]:
        made = call("POST", "/populate", [{"name": "p", "listen": listen, "upstream": UPSTREAM}]).json()
        host, _, port = made["proxies"][0]["listen"].rpartition(":")
        assert host == "[::]"
        for address in ["127.0.0.1", "::1"]:
            assert ask(socket.create_connection((address, int(port)), 100)) == b"ping"
    sock = connect(port)
    assert call("POST", "/proxies/p", {"listen": f"0.0.0.0:{port}"}).ok and ask(sock) == b"ping"
    assert call("POST", "/proxies/p", {"listen": f"127.0.0.1:{port}"}).ok and ask(connect(port)) == b"ping"
    assert raises(ConnectionRefusedError, lambda: socket.create_connection(("::1", int(port))))


def refusals():
    # Unlike requests, http.client hides no failure to send and never replaces a dead connection.
    api = http.client.HTTPConnection("127.0.0.1", PORT, timeout=100)
    proxies = json.dumps([{"name": "p", "listen": "127.0.0.1:0", "upstream": UPSTREAM}])
    for status, padding, headers in [(413, 50 << 20, {}), (403, 1 << 20, {"Origin": "null"})]:
        api.request("POST", "/populate", " " * padding + proxies, headers)
        response = api.getresponse()
        assert response.status == status and response.read() and not response.will_close
        api.request("GET", "/proxies")
        assert api.getresponse().read() == b"{}"
    api.request("POST", "/populate", "no chunk size\r\n", {"Transfer-Encoding": "chunked"})
    response = api.getresponse()
    assert response.status == 400 and response.will_close


def churn():
    listen, chance, stop = server.create(UPSTREAM, "p").listen, random.Random(1), threading.Event()
    stalled, intact = [connect(listen) for _ in range(5)], []
    for sock in stalled:
        # How much the four sockets on the way can hold depends on the kernel, and varies from run to run.
        sock.settimeout(0.3)
        with suppress(TimeoutError):
            for _ in range(2000):
                sock.sendall(bytes(1 << 20))
            raise AssertionError("no back-pressure after 2,000 MiB")

    def converse():
        sock, sent = connect(listen), []

        def send():
            while not stop.is_set() and len(sent) < 3000:
                sent.append(os.urandom(20_000 if len(sent) % 50 else 300_000))
                sock.sendall(sent[-1])
                time.sleep(0.002)
            sock.shutdown(socket.SHUT_WR)

        threading.Thread(target=send).start()
        intact.append(read_all(sock) == b"".join(sent))

    talkers = [threading.Thread(target=converse) for _ in range(3)]
    for talker in talkers:
        talker.start()
    for _ in range(1000):
        attributes = {
            "latency": 20,
            "jitter": 20,
            "rate": chance.choice([0, 5000]),
            "average_size": 900,
            "delay": 10,
        }
        kind, stream = (
            chance.choice(["latency", "bandwidth", "slicer", "slow_close"]),
            chance.choice(["upstream", "downstream"]),
        )
        assert call(
            "POST",
            "/proxies/p/toxics",
            {"name": "t", "type": kind, "stream": stream, "attributes": attributes},
        ).ok
        assert call("DELETE", "/proxies/p/toxics/t").status_code == 204
    stop.set()
    for talker in talkers:
        talker.join()
    assert intact == [True] * 3


def exhaustion():
    listen = server.create(UPSTREAM, "p").listen
    crowd = [connect(listen) for _ in range(200)]
    assert not all(ask(sock, patience=0.5) == b"ping" for sock in crowd)
    for sock in crowd:
        sock.close()
    assert any(ask(connect(listen)) == b"ping" for _ in range(1000)) and server.get_proxy("p").enabled


def fleet():
    def reach():
        try:
            return ask(socket.create_connection(("one.fleet.test", 7), 100))
        except OSError as error:
            return error.errno

    assert [reach(), reach()] == [113, b"ping"] and call("GET", "/flakeline/rules").json()[0][
        "kind"
    ] == "unreachable"
    for rules, symptom in [([{"kind": "refuse"}], 111), ([{"kind": "dns"}], socket.EAI_AGAIN), ([], b"ping")]:
        assert call("PUT", "/flakeline/rules", rules).ok and reach() == symptom
    sock = connect(server.create("one.fleet.test:7", "p").listen)
    assert ask(sock) == b"ping" and call("POST", "/flakeline/rules", {"kind": "reset"}).ok
    assert (
        ask(sock) is ConnectionResetError
        and call("GET", "/flakeline/counts").json()["fleet"]["reset"]["fired"] == 1
    )
    print(input(), os.environ["TOXIPROXY_URL"])
    sys.exit(42)


globals()[sys.argv[2]]()
