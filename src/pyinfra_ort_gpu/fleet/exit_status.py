"""Makes pyinfra's exit status and `ort_report` true for a run that stops before any deploy.

By itself, pyinfra exits 0 on Ctrl-C and when it finds no host, and no deploy runs in either case.
"""

import atexit
import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import click
import gevent
from pyinfra.api import State
from pyinfra.api.state import StateStage
from pyinfra.context import ctx_state

from ..apply.outcome import HostOutcome
from ..model.findings import FindingError
from ..settings.folder import fleet_folder
from ..support.limits import TOO_DEEP
from ..support.once import Memo
from ..support.wording import finding_lines
from .command_line import command_line, in_pyinfra_command
from .engine import fleet_files, report_paths, unreachable
from .fleet_files import values_in_group_data
from .record import ReportFiles, report_path, run_json


@cache  # once for the process
def mend_exit_status() -> None:
    """Fail a run that reaches no host, and keep an earlier run's success out of its `ort_report`.

    Call it in config.py, which pyinfra reads even when it runs no deploy.
    """
    exit_on_interrupt()
    if not in_pyinfra_command():
        return
    _refuse_deep_data()
    atexit.register(_at_exit)
    if command_line().runs_our_deploy():
        if "ort_report" in command_line().settings():  # any other is not known yet
            _empty_reports()
        gevent.spawn(_before_connecting)


def guard_pyinfra_command() -> None:
    """Do the same on import, which is all that runs of a deploy that is named as a function."""
    if in_pyinfra_command() and command_line().runs_our_deploy():
        mend_exit_status()


def exit_on_interrupt() -> None:
    """Exit 130 on Ctrl-C, where pyinfra exits 0. Hosts notice, and clear up by themselves."""

    def interrupted(number: int, frame: object) -> None:
        os.write(sys.stderr.fileno(), b"\nInterrupted. No stack is switched without its check.\n")
        os._exit(130)

    with suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, interrupted)


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    """Fail the process even while it exits, when an exception no longer changes its status."""
    try:
        yield
    except FindingError as failure:
        click.echo("\n".join(finding_lines(failure.findings[0])), err=True)
        os._exit(1)


def _refuse_deep_data() -> None:
    for option in command_line().data:
        key, _, value = option.partition("=")
        try:
            with suppress(ValueError):
                json.loads(value)
        except RecursionError:  # pyinfra is about to meet it too, and would crash
            sys.exit(f"--data {key} is {TOO_DEEP}.")


def _loaded_state() -> State | None:
    """Return pyinfra's state once it has the inventory."""
    state = ctx_state.get()
    return state if state and state.initialised else None


def _before_connecting() -> None:
    """Read the fleet's files, which may hold the logins, and empty the reports that they name.

    pyinfra has no hook for this moment. It connects in greenlets, and they queue behind this one.
    """
    while not (state := _loaded_state()):
        gevent.sleep(0)
    if state.current_stage <= StateStage.Connect:
        fleet_files(state)
        _empty_reports()


def named_reports(inventory: str | None, typed: Mapping[str, object]) -> list[Path]:
    """List the run's report files, as far as they are known. `typed` holds its `--data`."""
    if "ort_report" in typed:
        return report_path(typed["ort_report"], Path.cwd())
    if state := _loaded_state():
        return report_paths(state)
    with suppress(Exception):  # whoever reads the inventory says what is wrong with these files
        values = values_in_group_data(inventory, "ort_report")
        return [path for value in values for path in report_path(value, fleet_folder(inventory))]
    return []


def _empty_reports() -> None:
    given = command_line()
    with Memo().active(), suppress(FindingError):  # the deploy will meet this too, and report it
        ReportFiles().claim(named_reports(given.inventory, given.settings()))


def _at_exit() -> None:
    given, state = command_line(), _loaded_state()
    if not state:
        if given.runs_our_deploy():
            _empty_reports()
        return
    if state.activated_hosts or state.current_stage < StateStage.Connect:
        return
    if given.names_function or given.deploy_files:
        lost = HostOutcome(host_findings=(unreachable(),))
        outcomes = {host.name: lost for host in state.inventory if host in state.failed_hosts}
        reports = ReportFiles()
        with Memo().active(), exiting_on_failure():
            reports.claim(report_paths(state))
            reports.write(run_json(outcomes, given.dry))
    if state.failed_hosts:
        click.echo("\n".join(finding_lines(unreachable())), err=True)
    else:
        click.echo("There was no host to run on. Check the inventory, and --limit.", err=True)
        os._exit(1)
