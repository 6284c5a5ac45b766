"""Runs a command as on a kernel that was built without socket diagnostics."""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]
NETLINK_SOCK_DIAG = 4
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
FAIL, ALLOW = 0x50000, 0x7FFF0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

# The offsets are those of the call's number and of its first and third arguments in `struct seccomp_data`.
steps = [
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 5, SOCKET_CALL),
    (LOAD, 0, 0, 16),
    (IF_EQUAL, 0, 3, socket.AF_NETLINK),
    (LOAD, 0, 0, 32),
    (IF_EQUAL, 0, 1, NETLINK_SOCK_DIAG),
    (RETURN, 0, 0, FAIL | errno.EPROTONOSUPPORT),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(PR_SET_NO_NEW_PRIVS, word(1), word(0), word(0), word(0)) == 0
assert prctl(PR_SET_SECCOMP, word(SECCOMP_MODE_FILTER), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
