"""What the commands and the servers of the tests of `wrap` share."""

import errno
import http.client
import http.server
import socket
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    do_POST = do_GET

    def log_message(self, *_):
        pass


def serve_http(port=0):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def serve_echo(address="127.0.0.1", port=0, connections=1000):
    """It stops listening once it has taken that many connections."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = socket.create_server((address, port), family=family)

    def serve():
        with listener:
            for _ in range(connections):
                with listener.accept()[0] as peer:
                    attempt(lambda: [peer.sendall(data) for data in iter(lambda: peer.recv(65536), b"")])

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1]


def attempt(action):
    try:
        return action()
    except socket.gaierror:
        return "unknown"
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)


def echo(host, port, size=4):
    def exchange():
        with socket.create_connection((host, port), timeout=100) as peer:
            data = bytes(range(256)) * (size // 256) + b"x" * (size % 256)
            threading.Thread(target=attempt, args=[lambda: peer.sendall(data)]).start()
            return "ok" if peer.makefile("rb").read(size) == data else "wrong"

    return attempt(exchange)


def request(port, method="GET", path="/"):
    connection = http.client.HTTPConnection("localhost", port, timeout=100)
    connection.request(method, path, b"one" if method == "POST" else None)
    return connection.getresponse().status
