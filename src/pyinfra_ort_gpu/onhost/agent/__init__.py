"""What every task on a host needs: start-up, messages to the controller, files and processes."""
