"""The `grpcio` stack: a channel for each host, and a unary call whose message comes back."""

import json
import os
from collections.abc import Iterator

import grpc
from flakeline_worker import OPTIONS, Pool, Task, WrongResponse, given, serve

# The least back-off before a new connection is also how long an attempt may take.
TIMERS = {
    "connect_timeout": ["grpc.min_reconnect_backoff_ms"],
    "pool_idle": ["grpc.client_idle_timeout_ms"],
    "ping": ["grpc.keepalive_time_ms", "grpc.keepalive_timeout_ms", "grpc.http2.ping_timeout_ms"],
}


def arguments() -> Iterator[tuple[str, int | str]]:
    for option in TIMERS.keys() & OPTIONS.keys():
        yield from ((name, round(OPTIONS[option] * 1000)) for name in TIMERS[option])
    if "ping" in OPTIONS:
        yield "grpc.keepalive_permit_without_calls", 1
        yield "grpc.http2.max_pings_without_data", 0
    if not OPTIONS.get("pool", True):
        yield "grpc.use_local_subchannel_pool", 1
    if OPTIONS.get("retries"):
        policy = {
            "maxAttempts": OPTIONS["retries"] + 1,
            "initialBackoff": "0.1s",
            "maxBackoff": "1s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": ["UNAVAILABLE"],
        }
        yield "grpc.service_config", json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}]})


def open_channel(task: Task) -> grpc.Channel:
    target = f"{task.host}:{task.port}"
    if os.environ["FLAKELINE_TLS"] == "true":
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(), list(arguments()))
    return grpc.insecure_channel(target, list(arguments()))


def perform(task: Task) -> None:
    # In protobuf's encoding, this is a message whose first field is the text.
    text = f"op={task.op}".encode()
    message = bytes([0x0A, len(text)]) + text
    with channels.lend(task) as channel:
        call = channel.unary_unary(OPTIONS.get("path", "/flakeline.Echo/Echo"))
        try:
            reply = call(message, **given(timeout="timeout", wait_for_ready="wait_for_ready"))
        except grpc.RpcError as error:
            raise RuntimeError(f"{error.code().name}: {error.details()}") from None
    if reply != message and os.environ["FLAKELINE_SIMULATED"] == "true":
        raise WrongResponse("the library accepted a message that was not sent")


channels = Pool(open_channel, lambda channel: channel.close())
serve(["grpcio"], perform)
