"""The `>>>` examples in the source's docstrings are true.

Unlike pytest's `--doctest-modules`, this imports only the modules that have an example.
"""

import doctest
import re
from importlib import import_module
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src"


def modules_with_examples():
    for path in sorted(SOURCE.rglob("*.py")):
        if re.search(r"^ *>>> ", path.read_text(), re.M):
            parts = path.relative_to(SOURCE).with_suffix("").parts
            yield ".".join(parts).removesuffix(".__init__")


@pytest.mark.parametrize("name", list(modules_with_examples()))
def test_the_examples_in_docstrings(name):
    failed, attempted = doctest.testmod(import_module(name), optionflags=doctest.ELLIPSIS)
    assert attempted, "doctest does not find this module's examples: are they in a nested function?"
    assert not failed, "See the captured output for the example that failed."
