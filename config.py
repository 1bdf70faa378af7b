"""pyinfra reads this before it connects."""

from pyinfra_ort_gpu.fleet.engine import exit_on_interrupt

exit_on_interrupt()  # by itself, pyinfra exits 0 on Ctrl-C
