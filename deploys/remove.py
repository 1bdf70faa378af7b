"""Remove a stack. With several, name it: --data ort_stack=NAME."""

from pyinfra_ort_gpu.deploys import remove

remove()
