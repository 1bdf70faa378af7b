"""Roll a stack back one generation. If a host has several, name one: --data ort_stack=NAME."""

from pyinfra_ort_gpu.deploys import rollback

rollback()
