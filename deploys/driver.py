"""Install NVIDIA's driver where there is none, or the branch in --data ort_driver=580."""

from pyinfra_ort_gpu.deploys import driver

driver()
