"""Runs a test's script with plain sockets at hand, and saves what the script saw."""

import errno
import json
import os
import socket
import sys
import time

HOST = os.environ["FLAKELINE_HOST"]
PORT = int(os.environ["FLAKELINE_PORT"])
NAMES = {socket.EAI_AGAIN: "EAI_AGAIN", socket.EAI_NONAME: "EAI_NONAME", socket.EAI_NODATA: "EAI_NODATA"}
seen = []


def see(action):
    """Notes what the action returns, or the name of its error."""
    try:
        result = action()
    except OSError as error:
        result = NAMES.get(error.errno) or errno.errorcode.get(error.errno) or "no answer"
    seen.append("connected" if isinstance(result, socket.socket) else result)


def connect(host=HOST, port=PORT, family=socket.AF_UNSPEC, timeout=30):
    family, kind, _, _, address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0]
    sock = socket.socket(family, kind)
    sock.settimeout(timeout)
    sock.connect(address)
    return sock


def ping(sock):
    sock.sendall(b"ping")
    return sock.recv(100).decode() or "EOF"


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def keep_alive(sock, probes=2):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, probes)
    return sock


def addresses(host=HOST):
    return [found[4][0] for found in socket.getaddrinfo(host, PORT, type=socket.SOCK_STREAM)]


def takes(seconds, action):
    """Whether the action takes at least that long. No test sets an upper limit."""
    start = time.monotonic()
    action()
    return time.monotonic() - start >= seconds


exec(sys.argv[1])
with open("seen.jsonl", "a") as file:
    print(json.dumps(seen), file=file)
