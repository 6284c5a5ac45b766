"""A server and a client whose request comes between a handshake (TLS or an upgrade) and a goodbye.

The client's error names the phase that failed. Usage: PROTOCOL serve, or PROTOCOL HOST PORT.
"""

import contextlib
import socket
import socketserver
import ssl
import sys
from pathlib import Path

IS_TLS = sys.argv[1] == "tls"
UPGRADE = b"GET / HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
MESSAGE = b"\x81\x64" + b"x" * 100
CLOSE = b"\x88\x00"


def expect(sock: socket.socket, message: bytes) -> None:
    if sock.makefile("rb").read(len(message)) != message:
        raise EOFError


class Handler(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            sock = self.request
            if IS_TLS:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain("cert.pem", "key.pem")
                sock = context.wrap_socket(sock, server_side=True)
            else:
                expect(sock, UPGRADE)
                sock.sendall(SWITCH)
            for message in (MESSAGE, CLOSE):
                expect(sock, message)
                sock.sendall(message)


def serve() -> None:
    socketserver.ThreadingTCPServer.request_queue_size = 128
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    Path(f"{sys.argv[1]}.port").write_text(f"{server.server_address[1]}\n")
    server.serve_forever()


def call(host: str, port: int) -> None:
    phase = "handshake"
    try:
        sock = socket.create_connection((host, port), timeout=4)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if IS_TLS:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations("cert.pem")
            sock = context.wrap_socket(sock, server_hostname="handshaker")
        else:
            sock.sendall(UPGRADE)
            expect(sock, SWITCH)
        phase = "request"
        sock.sendall(MESSAGE)
        expect(sock, MESSAGE)
    except (OSError, EOFError) as error:
        sys.exit(f"in the {phase}: {error!r}")
    with contextlib.suppress(OSError, EOFError):
        sock.sendall(CLOSE)
        expect(sock, CLOSE)


if sys.argv[2] == "serve":
    serve()
else:
    call(sys.argv[2], int(sys.argv[3]))
