"""Install NVIDIA's driver on hosts that have none. To choose a branch: --data ort_driver=580."""

from pyinfra_ort_gpu.deploys import driver

driver()
