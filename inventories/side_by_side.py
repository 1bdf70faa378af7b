"""One host with CUDA 11, 12 and 13, each in a stack of its own."""

shared = ["gpu-1.example.com"]
