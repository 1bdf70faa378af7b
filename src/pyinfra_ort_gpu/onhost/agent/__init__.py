"""What every task on a host needs: its start, the line to the controller, files and processes."""
