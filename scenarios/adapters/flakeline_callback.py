"""An Ansible callback plugin that reports one operation for each task and host.

Ansible's own json and junit callbacks leave out unreachable hosts, or write nothing when interrupted.

Where a task goes is known only in the worker that is forked for it, once `delegate_to` and the connection's
variables are templated. So the worker announces the start, and the main process, which gets the results,
reports the end.
"""

import importlib
import json
import mmap
import os
import platform
import runpy
import shlex
import time
from pathlib import Path
from typing import Any

from ansible.executor.task_executor import TaskExecutor
from ansible.plugins.callback import CallbackBase
from ansible.release import __version__
from ansible.utils.display import Display

ADAPTERS = Path(__file__).parent.parent
BATCH = runpy.run_path(str(ADAPTERS / "flakeline_batch.py"))
Results = BATCH["Results"]

# These send nothing to the host, so they are no operations unless they fail.
LOCAL_ACTIONS = {
    *("add_host", "assert", "debug", "fail", "group_by", "include_role", "include_tasks", "include_vars"),
    *("meta", "pause", "set_fact", "set_stats", "validate_argument_spec"),
}
# The connections that the scenario's `connection` chooses among.
REMOTE = {"ssh", "paramiko", "paramiko_ssh", "smart", "winrm", "psrp"}
SETTINGS = json.loads(Path(os.environ["FLAKELINE_ANSIBLE"]).read_text())
# In seconds. It is reached only if Ansible never reports the item.
LONGEST_WAIT_FOR_ITEM = 10
RESULTS_HAVE_WARNINGS = [int(part) for part in __version__.split(".")[:2]] >= [2, 19]


def short(name: str) -> str:
    return name.rpartition(".")[2]


def is_rescued(task: Any) -> bool:
    """Whether a block that the task is in, at any depth of includes, has a `rescue` to go on with."""
    child = task
    while (parent := child._parent) is not None:
        if getattr(parent, "rescue", None):
            later = [*parent.rescue, *parent.always]
            if all(other._uuid != child._uuid for other in later):
                return True
        child = parent
    return False


def source(value: Any) -> str:
    """The text of a task's arguments, before templating. What is vaulted is no `str`, and is left out."""
    if isinstance(value, list):
        return " ".join(map(source, value))
    return value[:10_000] if isinstance(value, str) else ""


class Flight:
    """One host's current task, in memory that its worker shares with the main process."""

    def __init__(self, host: Any, task: Any) -> None:
        self.origin: str = host.name
        self.name: str = task.get_name()
        self.source = "" if task.no_log else source([*task.args.values()])
        is_loop = task.loop is not None or task.loop_with is not None
        may_move = "{" in str(task.delegate_to) and short(task.action) not in LOCAL_ACTIONS
        # Each item may go to another host, so each is an operation.
        self.is_itemised = is_loop and may_move
        self.has_reported_item = False
        # A byte that is set while an item awaits its report, and then the target's name.
        self._shared = mmap.mmap(-1, mmap.PAGESIZE)
        self._warned = mmap.mmap(-1, mmap.PAGESIZE)

    @property
    def target(self) -> str:
        """The host that the task was sent to. Empty if it was sent nowhere."""
        return self._shared[1:].partition(b"\0")[0].decode(errors="replace")

    def announce(self, target: str) -> None:
        if not self.target:
            self._shared[1:] = target.encode().ljust(mmap.PAGESIZE, b"\0")[: mmap.PAGESIZE - 1]
            Results().tell(
                host=target, task=self.name, start=True, source=self.source, **{"for": self.origin}
            )

    @property
    def warnings(self) -> list[str]:
        """What the worker has warned of. Releases before 2.19 leave that out of the result."""
        return self._warned[:].partition(b"\0")[0].decode(errors="replace").splitlines()

    def keep_warnings(self) -> None:
        display = Display()

        def warn(msg: str, *arguments: Any, **named: Any) -> None:
            self._warned.write(f"{msg}\n".encode(errors="replace")[: mmap.PAGESIZE - self._warned.tell()])
            Display.warning(display, msg, *arguments, **named)

        self._warned[:] = bytes(mmap.PAGESIZE)
        self._warned.seek(0)
        display.warning = warn

    def await_turn(self) -> None:
        """Keeps an item from overtaking the report of the one before it."""
        deadline = time.monotonic() + LONGEST_WAIT_FOR_ITEM
        while self.is_itemised and self._shared[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        self._shared[0] = 1

    def clear(self) -> None:
        self._shared[1] = 0
        self._shared[0] = 0


def add_login(connection: Any) -> None:
    """Adds to the user's arguments. Of several `-F` ssh takes the last, and of several `-o` the first."""
    if "ssh_config" not in SETTINGS:
        return
    config = shlex.join(["-F", SETTINGS["ssh_config"]])
    connection.set_option("ssh_args", f"{config} {connection.get_option('ssh_args') or ''}")
    for option in ("ssh_extra_args", "scp_extra_args", "sftp_extra_args"):
        connection.set_option(
            option, f"{connection.get_option(option) or ''} {shlex.join(SETTINGS['login'])}"
        )


def keep_environment(connection: Any) -> None:
    """The winrm plugin gives `kinit` an empty environment, in which it may not find the run's KDC."""
    ours = [
        name for name in os.environ if name in ("KRB5_CONFIG", "LD_PRELOAD") or name.startswith("FLAKELINE_")
    ]
    connection.set_option("kinit_env_vars", [*(connection.get_option("kinit_env_vars") or []), *ours])


def new_guard() -> Any:
    """None unless the hosts are those of the user's inventory."""
    if "inventory" not in SETTINGS:
        return None
    guard = runpy.run_path(str(ADAPTERS / "flakeline_inventory.py"))["Guard"]
    return guard(SETTINGS, lambda **line: Results().tell(**line))


def is_remote(executor: Any) -> bool:
    """For an executor that has its connection."""
    is_local = short(executor._connection.transport) == "local"
    return not is_local and short(executor._task.action) not in LOCAL_ACTIONS


def new_selection() -> Any:
    """None unless the option `only` is set."""
    if BATCH["ONLY"] is None:
        return None
    selection = runpy.run_path(str(ADAPTERS / "flakeline_only.py"))["Selection"]
    return selection(BATCH["ONLY"], BATCH["entries_for"], is_remote)


def task_variables(executor: Any) -> Any:
    """The newest releases keep them in the worker's context, and not in its executor."""
    if hasattr(executor, "_job_vars"):
        return executor._job_vars
    return importlib.import_module("ansible._internal._task").TaskContext.current().task_vars


def follow_workers(flights: dict[str, Flight], guard: Any) -> None:
    """Ansible has no callback that runs in a worker, so this wraps three steps of its executor."""
    execute = TaskExecutor._execute
    get_connection = TaskExecutor._get_connection
    set_options = TaskExecutor._set_connection_options

    def execute_in_turn(self: Any, *arguments: Any, **named: Any) -> Any:
        flights[self._host.name].await_turn()
        if not RESULTS_HAVE_WARNINGS:
            flights[self._host.name].keep_warnings()
        if guard:
            guard.hide_secrets(task_variables(self))
        return execute(self, *arguments, **named)

    def get_chosen_connection(self: Any, variables: Any, templar: Any, name: str) -> Any:
        # As a variable, the choice would also outrank `connection: local`.
        chosen = SETTINGS.get("connection") if short(name) in REMOTE else None
        return get_connection(self, variables, templar, chosen or name)

    def set_options_and_announce(self: Any, *arguments: Any, **named: Any) -> Any:
        names = set_options(self, *arguments, **named)
        transport = short(self._connection.transport)
        if transport == "ssh":
            add_login(self._connection)
        if transport == "winrm":
            keep_environment(self._connection)
        if guard:
            plugins = filter(None, (self._connection, self._connection.become))
            guard.hide_secrets(self._task.args, *(plugin._options for plugin in plugins))
        if is_remote(self):
            flights[self._host.name].announce(str(self._task.delegate_to or self._host.name))
            if guard:
                guard.confine(self._connection)
        return names

    TaskExecutor._execute = execute_in_turn
    TaskExecutor._get_connection = get_chosen_connection
    TaskExecutor._set_connection_options = set_options_and_announce


def parts(result: Any) -> tuple[Any, Any, Any]:
    """The host, the task and what it returned. Their names became public in 2.19."""
    if hasattr(type(result), "result"):
        return result.host, result.task, result.result
    return result._host, result._task, result._result


def words(returned: Any) -> str:
    """What the task said, with the cause last."""
    items = [item for item in returned.get("results", []) if hasattr(item, "get")]
    said = [words(item) for item in items if item.get("failed") or item.get("unreachable")]
    said += [str(warning) for warning in returned.get("warnings", [])]
    said += [str(returned[key]).strip() for key in ("stderr", "module_stderr", "msg") if returned.get(key)]
    if returned.get("rc"):
        said.append(f"rc={returned['rc']}")
    return "\n".join(said)


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "notification"
    CALLBACK_NAME = "flakeline_callback"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        # By the inventory's host, which runs one task at a time.
        self._flights: dict[str, Flight] = {}
        # First, so that a task which it leaves out is never announced.
        self._selection = new_selection()
        follow_workers(self._flights, new_guard())
        self._results = Results()
        versions = {"ansible-core": __version__, "python": platform.python_version()}
        self._results.tell(ready=True, versions=versions)

    def _report(self, result: Any, flight: Flight | None, status: str, is_ignored: bool) -> None:
        host, task, returned = parts(result)
        if self._selection:
            self._selection.end(host.name, task)
        target = flight.target if flight else ""
        is_handled = status == "failed" and not is_ignored and is_rescued(task)
        line: dict[str, Any] = {"host": target or host.name, "for": host.name, "task": task.get_name()}
        # What sent nothing is no operation, unless it fails the play.
        if status == "skipped" or (not target and (status == "ok" or is_ignored or is_handled)):
            self._results.tell(**line, skipped=True)
        elif status == "ok":
            self._results.tell(**line, ok=True, output=words(returned))
        else:
            error = "\n".join([*(flight.warnings if flight else []), words(returned)])
            goes_on = task.ignore_unreachable is True if status == "unreachable" else is_ignored or is_handled
            self._results.tell(**line, ok=False, error=error, rescued=is_handled, fatal=not goes_on)

    def _end_task(self, result: Any, status: str, is_ignored: bool = False) -> None:
        flight = self._flights.pop(parts(result)[0].name, None)
        if not (flight and flight.has_reported_item):
            self._report(result, flight, status, is_ignored)

    def _end_item(self, result: Any, status: str) -> None:
        host, task, _ = parts(result)
        flight = self._flights.get(host.name)
        if flight and flight.is_itemised:
            self._report(result, flight, status, status == "failed" and task.ignore_errors is True)
            flight.has_reported_item = True
            flight.clear()

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        self._flights[host.name] = Flight(host, task)
        if self._selection:
            self._selection.start(host.name, task.get_name())

    def v2_playbook_on_stats(self, stats: Any) -> None:
        # A failure ends a host's play before its later tasks.
        if self._selection and not (stats.failures or stats.dark):
            for entry in sorted(self._selection.unused):
                self._results.tell(notice=f"The option `only` lists `{entry}`, but no task of that name ran.")

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._end_task(result, "skipped")

    def v2_runner_on_ok(self, result: Any) -> None:
        self._end_task(result, "ok")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self._end_task(result, "failed", bool(ignore_errors))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._end_task(result, "unreachable")

    def v2_runner_item_on_skipped(self, result: Any) -> None:
        self._end_item(result, "skipped")

    def v2_runner_item_on_ok(self, result: Any) -> None:
        self._end_item(result, "ok")

    def v2_runner_item_on_failed(self, result: Any) -> None:
        self._end_item(result, "unreachable" if result.is_unreachable() else "failed")
