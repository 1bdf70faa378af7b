"""Describes one Python environment: its packages, its build, and the libraries that it loads."""
