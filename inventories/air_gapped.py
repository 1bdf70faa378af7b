"""Hosts with no route out. Where there is a network, first run:

ort-gpu lock --hosts hosts.json --data ort_cuda_source=wheels
ort-gpu bundle bundle
"""

sealed = ["gpu-1.internal", "gpu-2.internal"]
