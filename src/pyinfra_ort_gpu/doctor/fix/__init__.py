"""`ort-gpu doctor --fix`: plans a repair, makes it on the host, and keeps it if it passes."""
