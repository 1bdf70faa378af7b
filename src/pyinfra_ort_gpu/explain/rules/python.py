"""What Python says when a part of its own standard library is missing."""

import sys
from collections.abc import Mapping

from ..model import Lookup, Rule

_INCOMPLETE = Rule(
    code="python-unavailable",
    message="This Python lacks the module '{module}' of the standard library.",
    remedy="Install or reinstall the whole Python, such as the package python3 and not only "
    "python3-minimal, or name another in ort_python.",
)


def _choose(values: Mapping[str, str]) -> Rule | None:
    return _INCOMPLETE if values["module"].partition(".")[0] in sys.stdlib_module_names else None


MISSING = Lookup(("No module named '{module}'",), _choose)
