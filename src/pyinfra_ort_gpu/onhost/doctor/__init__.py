"""The host's side of `ort-gpu doctor`: inspects a Python environment, and applies `--fix`."""
