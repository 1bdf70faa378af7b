"""The project that an environment belongs to: whether it would undo a repair, and its own fix."""
