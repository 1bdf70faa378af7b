"""The `sitecustomize` of an observed program, found through PYTHONPATH.

It starts the report of sessions, and then gives way to the environment's own `sitecustomize`.
Any Python that the program starts will read it, so even Python 2 must be able to parse it.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
if sys.version_info >= (3, 6) and "_ort_gpu_observer" not in sys.modules:
    __import__("_ort_gpu_observer").start_reporting(os.path.join(_folder, "events"))
sys.path[:] = [entry for entry in sys.path if entry != _folder]

# If there is no other, the ImportError is the one that Python expects and ignores.
_this_module = sys.modules.pop("sitecustomize")  # Python 2 empties a module that nothing holds
__import__("sitecustomize")
