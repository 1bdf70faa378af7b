"""Makes pyinfra's exit status and `ort_report` true for a run that stops before any deploy.

By itself, pyinfra exits 0 on Ctrl-C and when it finds no host, and no deploy runs in either case.
"""

import atexit
import json
import os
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
from .json_report import ReportFiles, report_path, run_json
from .patches import exit_on_interrupt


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
        if "ort_report" in command_line().settings():  # the inventory's is not known yet
            _empty_reports()
        gevent.spawn(_before_connecting)


def guard_pyinfra_command() -> None:
    """Call `mend_exit_status` if this process is `pyinfra` and is about to run one of our deploys.

    Call it on import, since pyinfra reads no config.py outside the fleet's folder.
    """
    if in_pyinfra_command() and command_line().runs_our_deploy():
        mend_exit_status()


def guard_fact_command() -> None:
    """Give `pyinfra INVENTORY fact ...` the fleet's files and a true exit status, from any folder.

    Call it when the facts are imported, which pyinfra does before it reads the inventory.
    """
    if command_line().gathers_facts:
        mend_exit_status()
        gevent.spawn(_before_gathering_facts)


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    """Print a FindingError from the block, and exit 1.

    It works in an `atexit` handler or a greenlet, where an exception does not change the status.
    """
    try:
        yield
    except FindingError as failure:
        click.echo("\n".join(finding_lines(failure.findings[0])), err=True)
        os._exit(1)


def _refuse_deep_data() -> None:
    """Exit with a clear message if a `--data` value is JSON that is nested too deeply to parse."""
    for option in command_line().data:
        key, _, value = option.partition("=")
        try:
            with suppress(ValueError):
                json.loads(value)
        except RecursionError:  # pyinfra parses it next, and would crash
            sys.exit(f"--data {key} is {TOO_DEEP}.")


def _loaded_state() -> State | None:
    """Return pyinfra's state once it has the inventory."""
    state = ctx_state.get()
    return state if state and state.initialised else None


def _wait_for_inventory() -> State:
    """Wait in a greenlet until pyinfra has read the inventory, and return pyinfra's state.

    pyinfra has no hook for this moment. It connects in greenlets, and they queue behind this one.
    """
    while True:
        state = _loaded_state()
        if state:
            return state
        gevent.sleep(0)


def _before_connecting() -> None:
    """Read the fleet's files, which may hold the logins, and empty the reports that they name."""
    state = _wait_for_inventory()
    if state.current_stage <= StateStage.Connect:
        fleet_files(state)
        _empty_reports()


def _before_gathering_facts() -> None:
    """Read the fleet's files, and exit 1 on a problem. pyinfra exits 0 when a fact fails."""
    problems = fleet_files(_wait_for_inventory()).problems
    with Memo().active(), exiting_on_failure():
        if problems:
            raise FindingError(*problems)


def named_reports(inventory: str | None, options: Mapping[str, object]) -> list[Path]:
    """List the files that `ort_report` names, even if the inventory could not be read.

    `options` holds the values given with `--data`.
    """
    if "ort_report" in options:
        return report_path(options["ort_report"], Path.cwd())
    state = _loaded_state()
    if state:
        return report_paths(state)
    with suppress(Exception):  # errors in these files are reported when the inventory is read
        values = values_in_group_data(inventory, "ort_report")
        return [path for value in values for path in report_path(value, fleet_folder(inventory))]
    return []


def _empty_reports() -> None:
    given = command_line()
    # The deploy will get the same error, and report it.
    with Memo().active(), suppress(FindingError):
        ReportFiles().claim(named_reports(given.inventory, given.settings()))


def _at_exit() -> None:
    """If the run reached no host, say so, write the failure to `ort_report`, and exit non-zero."""
    given = command_line()
    state = _loaded_state()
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
