"""Looks at a Python environment for `ort-gpu doctor`."""
