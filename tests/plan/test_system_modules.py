"""With `ort_system_site_packages`, a stack keeps the NumPy that those modules were built for."""

from dataclasses import replace

import pytest

from tests.plan.shelf import Shelf, linux, locked


@pytest.mark.parametrize("requirements", [[], ["numpy"]])
@pytest.mark.parametrize(
    ("exposed", "old", "numpy"), [(True, True, "1.26"), (True, False, "2.2"), (False, True, "2.2")]
)
def test_numpy_is_held_back_only_for_them(tmp_path, requirements, exposed, old, numpy):
    shelf = Shelf(tmp_path / "index", needs={"1.32.0": ["numpy>=1.21"]})
    shelf.add("numpy", "1.26")
    shelf.add("numpy", "2.2")
    host = replace(linux(), system_numpy_1=old)
    assert locked(shelf.plan(requirements, host, system_site_packages=exposed))["numpy"] == numpy
