"""The `redis-py` stack: each operation increments a key of its own, so the answer says how often it ran."""

import copy
import uuid

import redis
from flakeline_worker import OPTIONS, Pool, Task, default_of, given, keepalive_options, serve
from redis.backoff import NoBackoff
from redis.retry import Retry


def open_client(task: Task) -> redis.Redis:
    settings = given(socket_timeout="timeout", socket_connect_timeout="connect_timeout")
    if "retries" in OPTIONS:
        # The back-off stays the library's. Before release 6 there is none.
        settings["retry"] = copy.copy(default_of(redis.Redis, "retry"))
        if settings["retry"] is None:
            settings["retry"] = Retry(NoBackoff(), OPTIONS["retries"])
        else:
            settings["retry"].update_retries(OPTIONS["retries"])
    if "keepalive" in OPTIONS:
        timers = dict(redis.Connection().socket_keepalive_options)  # type: ignore[no-untyped-call]
        timers.update({name: value for _, name, value in keepalive_options()[1:]})
        settings.update(socket_keepalive=True, socket_keepalive_options=timers)
    return redis.Redis(task.host, task.port, **settings)


def perform(task: Task) -> int:
    with clients.lend(task) as client:
        return int(client.incr(f"flakeline:{uuid.uuid4()}"))


clients = Pool(open_client, redis.Redis.close)
serve(["redis"], perform)
