"""Return a stack to its previous generation. With several, name it: --data ort_stack=NAME."""

from pyinfra_ort_gpu.deploys import rollback

rollback()
