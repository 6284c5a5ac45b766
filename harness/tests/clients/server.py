"""A real server for the relay's tests. The client's first byte chooses what it does."""

import socket
import socketserver
import struct
import sys
import time
from pathlib import Path


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        sock = self.request
        match sock.recv(1):
            case b"c":  # answers only after the client's half-close
                sock.sendall(b"%d" % sum(map(len, iter(lambda: sock.recv(1 << 20), b""))))
            case b"r":  # says its last words, then resets
                sock.sendall(b"bye")
                sock.recv(1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                sock.close()
            case b"w":  # writes down how the client ended
                sock.sendall(b"!")
                try:
                    ending = "EOF" if sock.recv(1) == b"" else "data"
                except ConnectionResetError:
                    ending = "ECONNRESET"
                Path("ending.new").write_text(ending)
                Path("ending.new").rename("ending")
            case b"d":  # deaf
                time.sleep(60)
            case b"e":
                for chunk in iter(lambda: sock.recv(1 << 20), b""):
                    sock.sendall(chunk)


socketserver.ThreadingTCPServer.daemon_threads = True
socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
