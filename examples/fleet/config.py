"""pyinfra's configuration. It reads this file before it connects to any host."""

from pyinfra_ort_gpu.deploys import mend_exit_status

mend_exit_status()  # by itself, pyinfra exits 0 on Ctrl-C, and when it finds no host
