"""Makes, switches, rolls back and removes the generations of a stack."""
