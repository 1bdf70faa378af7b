"""Jetson boards. Each gets its own JetPack's CUDA and cuDNN, and the wheel built for them."""

boards = ["orin-1.example.com", "xavier-1.example.com"]
