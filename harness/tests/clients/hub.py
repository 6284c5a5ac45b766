"""A cheap fleet: `serve PORT` is the hub, `agent NAME [HABIT]` stays on it, and `ping NAME...` asks it."""

import contextlib
import socket
import sys
import threading
import time

HERE = "\0hub"


def serve(port):
    agents = {}

    def enrol(listener):
        while True:
            stream, (address, _) = listener.accept()
            stream.settimeout(2)
            with contextlib.suppress(OSError):
                name = stream.recv(99).decode()
                agents[name] = stream
                print(name, "is at", address, flush=True)
                stream.sendall(b"welcome")

    def answer(asker):
        with asker, contextlib.suppress(OSError, KeyError):
            stream = agents[asker.recv(99).decode()]
            stream.sendall(b"ping")
            asker.sendall(stream.recv(99))

    with socket.create_server(HERE, family=socket.AF_UNIX) as askers:
        threading.Thread(target=enrol, args=[socket.create_server(("127.0.0.1", int(port)))]).start()
        while True:
            threading.Thread(target=answer, args=[askers.accept()[0]]).start()


def agent(name, habit=""):
    for attempt in range(3000):
        try:
            with socket.create_connection(("hub.test", 7000)) as stream:
                if habit == "keepalive":
                    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                if habit != "forgetful" or attempt == 0:
                    stream.sendall(name.encode())
                while message := stream.recv(99):
                    if message == b"welcome":
                        print("ready on", socket.gethostname(), "at", stream.getsockname()[0], flush=True)
                    else:
                        stream.sendall(b"pong")
        except OSError as error:
            if habit == "brittle":
                raise
            print(error, flush=True)
        time.sleep(0.05)


def ping(*names):
    for name in names:
        with socket.socket(socket.AF_UNIX) as hub:
            hub.connect(HERE)
            hub.sendall(name.encode())
            if hub.recv(99) != b"pong":
                sys.exit(f"{name} did not return")


{"serve": serve, "agent": agent, "ping": ping}[sys.argv[1]](*sys.argv[2:])
