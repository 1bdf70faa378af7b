"""Programs that some tests need, and that a machine may lack."""

import os
import shutil

import pytest


def program(name):
    """Its name. Without it the test skips, except in CI."""
    if not shutil.which(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return name
