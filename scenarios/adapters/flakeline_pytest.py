"""A pytest plugin that reports each test, from its set-up to its tear-down, as one operation.

Under pytest-xdist each worker reports the tests that it runs, and the controller reports what could not be
collected.
"""

import platform
import traceback
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest
from flakeline_batch import ONLY, Results, entries_for

LONGEST_TEXT = 1500
LONGEST_CHAIN = 8


def clean(text: str) -> str:
    """Short, and free of the lone surrogates that JSON readers reject."""
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]} […] {text[-LONGEST_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def words(error: BaseException | None) -> str:
    """The chain of exceptions, with no source code, in which `timeout=5` would read as a time-out."""
    chain: list[str] = []
    unread = [error]
    while unread and len(chain) < LONGEST_CHAIN:
        if (error := unread.pop()) is None:
            continue
        lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
        chain.append(clean("\n".join(line for line in lines if not is_operand(line))))
        unread.append(error.__cause__ or (None if error.__suppress_context__ else error.__context__))
        if type(error).__name__.endswith("ExceptionGroup"):
            unread.extend(getattr(error, "exceptions", ()))
    return "\n".join(reversed(chain))


def is_operand(line: str) -> bool:
    """Whether it is one of the lines in which pytest quotes the source of an assertion."""
    return line.lstrip().startswith("+ ") and line.split()[1:2] in (["where"], ["and"])


def message(report: Any) -> str:
    if said := getattr(report, "flakeline_words", ""):
        return str(said)
    marked = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
    return clean("\n".join(line for line in marked if not is_operand(line)) or report.longreprtext)


class Reporter:
    def __init__(self, config: Any) -> None:
        self._is_worker = hasattr(config, "workerinput")
        # Those of the test that this process is running.
        self._reports: list[Any] | None = None
        self._results = Results()
        versions = {"pytest": pytest.__version__, "python": platform.python_version()}
        self._results.tell(event="ready", versions=versions, is_worker=self._is_worker)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        if ONLY is None:
            return
        turns: Counter[str] = Counter()
        kept: list[Any] = []
        dropped: list[Any] = []
        unused = set(ONLY)
        for item in items:
            turns[item.nodeid] += 1
            entries = entries_for(clean(item.nodeid), turns[item.nodeid])
            (kept if entries else dropped).append(item)
            unused -= entries
        if unused:
            raise pytest.UsageError(f"the option `only` lists `{min(unused)}`, and no test has that name")
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed and not self._is_worker:
            self._results.tell(event="uncollected", name=clean(report.nodeid), error=message(report))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        reports: list[Any] = []
        self._reports = reports
        self._results.tell(event="start", name=clean(item.nodeid))
        outcome = yield
        self._reports = None
        failed = [report for report in reports if report.failed]
        if failed:
            stage = failed[0].when if failed[0].when in ("setup", "teardown") else "call"
            self._results.tell(event="failed", stage=stage, error=message(failed[0]))
        elif outcome.excinfo:
            self._results.tell(event="failed", stage="call", error=words(outcome.excinfo[1]))
        elif any(report.when == "call" and report.passed for report in reports):
            # The outcome that pytest-rerunfailures gives an attempt that it repeats.
            repeated = [message(report) for report in reports if report.outcome == "rerun"]
            self._results.tell(event="passed", rerun=repeated[0] if repeated else None)
        else:
            self._results.tell(event="skipped")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        if call.excinfo and not outcome.excinfo:
            outcome.get_result().flakeline_words = words(call.excinfo.value)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._reports is not None:
            self._reports.append(report)

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        is_cut_short = session.shouldfail or session.shouldstop or exitstatus == pytest.ExitCode.INTERRUPTED
        if is_cut_short and not self._is_worker:
            self._results.tell(event="stopped")


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(Reporter(config), "flakeline-reporter")
