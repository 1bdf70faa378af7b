"""The lab's modules can be read in an order in which each needs only earlier ones."""

import re
from graphlib import TopologicalSorter

from tests.manual import ROOT


def test_the_lab_has_no_import_cycle():
    """Imports for type annotations count too, and `from lab import` is an import of `__init__`."""
    graph = {}
    for path in ROOT.glob("lab/*.py"):
        names = re.findall(r"^ *(?:from|import) lab\b\.?(\w*)", path.read_text(), re.M)
        graph[path.stem] = {name or "__init__" for name in names}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert order.index("machine") < order.index("host") < order.index("__init__")
