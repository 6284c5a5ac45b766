"""The `psycopg` stack: one kept connection for each host, opened again once a query has found it broken.

The user, the password and the database come from libpq's own variables, such as PGUSER.
"""

import math
import os

import psycopg
from flakeline_worker import OPTIONS, Pool, Task, WrongResponse, serve, with_retries

os.environ.setdefault("PGUSER", "postgres")


def connect(task: Task) -> psycopg.Connection:
    settings = {"host": task.host, "port": task.port}
    if "connect_timeout" in OPTIONS:
        settings["connect_timeout"] = math.ceil(OPTIONS["connect_timeout"])
    if "timeout" in OPTIONS:
        settings["tcp_user_timeout"] = math.ceil(OPTIONS["timeout"] * 1000)
    if "keepalive" in OPTIONS:
        settings["keepalives_idle"] = settings["keepalives_interval"] = math.ceil(OPTIONS["keepalive"])
    return psycopg.connect(" ".join(f"{name}={value}" for name, value in settings.items()), autocommit=True)


def attempt(task: Task) -> None:
    with connections.lend(task) as connection:
        try:
            row = connection.execute("select %s::bigint", [task.op]).fetchone()
        except psycopg.OperationalError:
            connections.forget(task)
            raise
    if row != (task.op,):
        raise WrongResponse(f"the query for {task.op} gave {row}")


connections = Pool(connect, psycopg.Connection.close)
serve(["psycopg"], lambda task: with_retries(lambda: attempt(task)))
