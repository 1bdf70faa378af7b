"""Names what is wrong with a stack or any Python environment. Only `visit` touches a host."""
