"""The `paramiko` stack: one command for each operation, on a new connection unless `pool` is set."""

import os

import paramiko
from flakeline_worker import OPTIONS, Task, given, serve, with_retries

KEY = paramiko.Ed25519Key.from_private_key_file(os.environ["FLAKELINE_KEY"])
pool: dict[tuple[str, int], paramiko.SSHClient] = {}


def connect(task: Task) -> paramiko.SSHClient:
    client = paramiko.SSHClient()
    client.load_system_host_keys(os.environ["FLAKELINE_KNOWN_HOSTS"])
    timeouts = given(timeout="timeout", banner_timeout="timeout", auth_timeout="timeout")
    user = os.environ["FLAKELINE_USER"] or None
    client.connect(task.host, task.port, user, pkey=KEY, allow_agent=False, look_for_keys=False, **timeouts)
    if "keepalive" in OPTIONS:
        client.get_transport().set_keepalive(OPTIONS["keepalive"])
    return client


def attempt(task: Task) -> None:
    client = pool.pop((task.host, task.port), None) or connect(task)
    try:
        _, output, errors = client.exec_command(task.command, **given(timeout="timeout"))
        output.read()
        status = output.channel.recv_exit_status()
        if status == -1:
            raise EOFError("the connection closed before the command's exit status came")
        if status != 0:
            raise RuntimeError(f"exit status {status}: {errors.read().decode(errors='replace')}")
    except Exception:
        client.close()
        raise
    if OPTIONS.get("pool"):
        pool[task.host, task.port] = client
    else:
        client.close()


serve(["paramiko"], lambda task: with_retries(lambda: attempt(task)))
