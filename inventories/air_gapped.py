"""Hosts with no route out. Where there is a network, first run these. hosts.json describes the
hosts, as in docs/reference/commands.md. It is read without group data, so repeat as --data each
setting that chooses the stack.

ort-gpu lock --hosts hosts.json --data ort_cuda_source=wheels
ort-gpu bundle bundle
"""

sealed = ["gpu-1.internal", "gpu-2.internal"]
