"""An Ansible callback plugin that reports one operation for each task and host.

Ansible's own json and junit callbacks leave out unreachable hosts, or write nothing when interrupted.
"""

import platform
import runpy
from pathlib import Path
from typing import Any

from ansible.plugins.callback import CallbackBase
from ansible.release import __version__

Results = runpy.run_path(str(Path(__file__).parent.parent / "flakeline_batch.py"))["Results"]

# These send nothing to the host, so they are no operations unless they fail.
LOCAL_ACTIONS = {
    *("add_host", "assert", "debug", "fail", "group_by", "include_role", "include_tasks", "include_vars"),
    *("meta", "pause", "set_fact", "set_stats", "validate_argument_spec"),
}


def is_local(task: Any) -> bool:
    is_delegated = task.delegate_to in ("localhost", "127.0.0.1") or task.connection == "local"
    return is_delegated or task.action.rpartition(".")[2] in LOCAL_ACTIONS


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

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self._results = Results()
        versions = {"ansible-core": __version__, "python": platform.python_version()}
        self._results.tell(ready=True, versions=versions)

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        if not is_local(task):
            self._results.tell(host=host.name, task=task.get_name(), start=True)

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._results.tell(host=parts(result)[0].name, skipped=True)

    def v2_runner_on_ok(self, result: Any) -> None:
        host, task, returned = parts(result)
        if not is_local(task):
            self._results.tell(host=host.name, task=task.get_name(), ok=True, output=words(returned))

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        host, task, returned = parts(result)
        self._results.tell(host=host.name, task=task.get_name(), ok=False, error=words(returned))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self.v2_runner_on_failed(result)
