"""Fixtures for tests on lab hosts."""

import pytest


@pytest.fixture
def host(lab):
    """A new Debian host. It replaces pytest-testinfra's `host`, which is this machine."""
    return lab.start("host")
