"""Gets a generation ready to be checked as the application's account."""

import os
from typing import List, NamedTuple

from ...model.records import ManifestRecord
from ..agent.channel import finding
from ..agent.protocol import FindingRecord
from ..service import access
from ..service.accounts import application_account, named_accounts
from ..stack import model_files
from .integrity import paths_used
from .protocol import Checks, ModelRecord


class User(NamedTuple):
    """How the checks are run. With no `launcher`, they run as the present user."""

    launcher: List[str]
    models: List[ModelRecord]
    findings: List[FindingRecord]


def prepare_user(generation: str, manifest: ManifestRecord, checks: Checks) -> User:
    """Find the account, and let it and each unit's user read this generation's private files.

    Raises NotSetUpError if there is no such account, or it cannot reach what the checks need.
    """
    if not checks.get("user") and not checks.get("services"):
        return User([], checks["models"], [])
    if os.stat(generation).st_uid != os.geteuid():
        message = "The checks ran as you, and left out ort_user and ort_service."
        remedy = "Verify the stack as its owner, who can honour them."
        return User([], checks["models"], [finding("unverified", message, remedy, "warning")])
    account = application_account(checks)
    private = access.private_files(generation)
    if private and os.geteuid() == 0:  # anyone else's units run as that user
        for reader in named_accounts(checks.get("user"), checks.get("services", [])):
            access.let_read(reader, private)
    if not account:
        return User([], checks["models"], [])

    # In a `host_path`, "~" stays the home folder of the deploy's user.
    models: List[ModelRecord] = [
        {**model, "path": os.path.expanduser(model["path"])} for model in checks["models"]
    ]
    sent = model_files.prepare_for_others(generation, models)
    access.let_read(account, sent)
    needed = [path for model in models for path in model_files.paths_of(model)]
    needed = [os.path.join(generation, path) for path in needed]  # most are absolute already
    access.require_readable(account, [*paths_used(generation, manifest), *needed])
    return User(account.launcher, models, [])
