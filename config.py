"""pyinfra reads this before it connects."""

from pyinfra_ort_gpu.deploys import mend_exit_status

mend_exit_status()  # by itself, pyinfra exits 0 on Ctrl-C, and when it finds no host
