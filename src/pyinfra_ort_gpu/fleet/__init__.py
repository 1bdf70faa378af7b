"""The fleet: pyinfra runs the jobs of `converge` on many hosts, and the run is reported."""
