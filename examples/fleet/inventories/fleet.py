"""Your hosts. Their settings are in group_data/fleet.py, which is named after this file."""

gpu = ["gpu-1.example.com", "gpu-2.example.com"]
