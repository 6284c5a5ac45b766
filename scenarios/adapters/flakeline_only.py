"""What the callback plugin adds for the option `only`, which leaves tasks out of an unedited playbook.

Whether a task goes to a host is known only once its worker has set up the connection, so that is where it is
stopped. Tasks on the controller still run, because they set variables and choose what is included.
"""

import mmap
from collections import Counter
from collections.abc import Callable
from typing import Any

from ansible.executor.task_executor import TaskExecutor


class LeftOut(BaseException):
    """Ansible would turn an `Exception` into the task's failure."""


class Selection:
    def __init__(
        self,
        entries: list[str],
        entries_for: Callable[[str, int], set[str]],
        is_remote: Callable[[Any], bool],
    ) -> None:
        # Those that no task has had so far.
        self.unused = set(entries)
        self._entries_for = entries_for
        self._is_remote = is_remote
        # By host and name, the earlier tasks that were bound for a host, whether or not they ran.
        self._earlier: Counter[tuple[str, str]] = Counter()
        # By host, the current task's name, and a byte that its worker sets if it is bound for a host.
        self._current: dict[str, tuple[str, mmap.mmap]] = {}
        self._wrap_executor()

    def start(self, host: str, name: str) -> None:
        """Called in the main process, before it forks the task's worker."""
        if host in self._current:
            previous, was_remote = self._current[host]
            self._earlier[host, previous] += was_remote[0]
        self._current[host] = (name, mmap.mmap(-1, 1))

    def end(self, host: str, task: Any) -> None:
        self.unused -= self._entries(host, task)

    def _entries(self, host: str, task: Any) -> set[str]:
        """A name that is a template counts both as it was announced and as this host renders it."""
        name = self._current[host][0] if host in self._current else task.get_name()
        turn = self._earlier[host, name] + 1
        return self._entries_for(name, turn) | self._entries_for(task.get_name(), turn)

    def _is_wanted(self, executor: Any) -> bool:
        return bool(self._entries(executor._host.name, executor._task))

    def _wrap_executor(self) -> None:
        run = TaskExecutor.run
        execute = TaskExecutor._execute
        set_options = TaskExecutor._set_connection_options

        def run_and_forgive(executor: Any) -> Any:
            result = run(executor)
            # It may fail only for want of what a skipped task would have registered.
            if not self._is_wanted(executor):
                executor._task.ignore_errors = True
            return result

        def execute_or_skip(executor: Any, *arguments: Any, **named: Any) -> Any:
            try:
                return execute(executor, *arguments, **named)
            except LeftOut:
                # Ansible then makes the result itself, in whatever form its release has.
                executor._task.when = [False]
                return execute(executor, *arguments, **named)

        def set_options_or_stop(executor: Any, *arguments: Any, **named: Any) -> Any:
            names = set_options(executor, *arguments, **named)
            is_remote = self._is_remote(executor)
            if is_remote:
                self._current[executor._host.name][1][0] = 1
            is_pause = executor._task.action.rpartition(".")[2] == "pause"
            if (is_remote or is_pause) and not self._is_wanted(executor):
                raise LeftOut
            return names

        TaskExecutor.run = run_and_forgive
        TaskExecutor._execute = execute_or_skip
        TaskExecutor._set_connection_options = set_options_or_stop
