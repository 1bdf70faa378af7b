"""Programs that some tests need, and that a machine may lack."""

import os
import shutil

import pytest


def program(name):
    """Its name. Without it the test skips, except in CI."""
    if not shutil.which(name):
        reason = f"{name} is not installed"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)
    return name
