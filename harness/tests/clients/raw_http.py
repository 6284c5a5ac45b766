"""Both ends of conversations whose every byte is known: `server PORT`, or `client HOST PORT tls|plain`."""

import hashlib
import json
import socket
import socketserver
import ssl
import struct
import sys
from io import BufferedIOBase

ODD = (
    b"HTTP/1.1 200 Fine By Me\r\nX-odd:  a \r\nSet-Cookie: 1\r\nset-cookie: 2\r\nContent-Length: 2\r\n\r\nhi"
)
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\na\r\n"
STREAM_END = b"0\r\nTrailer: t\r\n\r\n"
HALF = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nha"
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\n\r\n"
LARGE = bytes(range(256)) * 12_000


def read_head(stream: BufferedIOBase) -> bytes:
    head = b""
    while (line := stream.readline()) not in (b"", b"\r\n"):
        head += line
    return head + line


def answer(body: bytes) -> bytes:
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class Server(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        send, read = self.connection.sendall, self.rfile.read
        while head := read_head(self.rfile):
            match head.split()[:2]:
                case [b"HEAD", _]:
                    send(ODD[:-2])
                case [_, b"/odd"]:
                    send(ODD)
                case [_, b"/mirror"]:
                    send(answer(head))
                case [_, b"/large"]:
                    send(CONTINUE)
                    send(answer(hashlib.sha256(read(len(LARGE))).digest() + LARGE))
                case [_, b"/stream"]:
                    first = read(6)
                    send(STREAM)
                    read(5)
                    send(first + STREAM_END)
                case [_, b"/switch"]:
                    send(SWITCH)
                    return send(read().upper())
                case [_, b"/half"]:
                    return send(HALF)
                case [_, b"/reset"]:
                    self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    self.rfile.close()
                    return self.connection.close()
                case _:
                    return


def client(host: str, port: int, is_tls: bool) -> dict[str, object]:
    context = ssl.create_default_context() if is_tls else None

    def connect() -> socket.socket:
        plain = socket.create_connection((host, port))
        if context:
            return context.wrap_socket(plain, server_hostname=host, suppress_ragged_eofs=False)
        return plain

    def turn(request: bytes, expected: bytes) -> bool:
        kept.sendall(request)
        return stream.read(len(expected)) == expected

    def last(path: bytes) -> str:
        with connect() as fresh:
            fresh.sendall(b"POST %s HTTP/1.1\r\n\r\n" % path)
            try:
                return fresh.makefile("rb").read().decode()[-2:] + " closed"
            except (ConnectionResetError, ssl.SSLEOFError):  # `ssl` can report a reset as either.
                return "reset"

    kept = connect()
    stream = kept.makefile("rb")
    mirror = b"GET /mirror HTTP/1.1\r\nhOsT:   a\r\nConnection: keep-alive, x\r\nX: 1\r\n\r\n"
    large = b"PUT /large HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(LARGE)
    duplex = b"PUT /stream HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nb\r\n"
    seen: dict[str, object] = {
        "pipelined": turn(
            b"HEAD /odd HTTP/1.1\r\n\r\nGET /odd HTTP/1.1\r\n\r\n" + mirror, ODD[:-2] + ODD + answer(mirror)
        ),
        "large": turn(large, CONTINUE) and turn(LARGE, answer(hashlib.sha256(LARGE).digest() + LARGE)),
        "duplex": turn(duplex, STREAM) and turn(b"0\r\n\r\n", b"1\r\nb\r\n" + STREAM_END),
        "switched": turn(b"GET /switch HTTP/1.1\r\nUpgrade: echo\r\n\r\n", SWITCH),
    }
    if not is_tls:
        kept.sendall(b"get / http/1.1\r\n\r\n")
        kept.shutdown(socket.SHUT_WR)
        seen["switched"] = seen["switched"] and stream.read() == b"GET / HTTP/1.1\r\n\r\n"
    return seen | {"endings": [last(path) for path in (b"/half", b"/silence", b"/reset")]}


if sys.argv[1] == "server":
    socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[2])), Server).serve_forever()
else:
    with open("seen.json", "w") as file:
        json.dump(client(sys.argv[2], int(sys.argv[3]), sys.argv[4] == "tls"), file)
