"""The verification: runs models on each GPU, and judges what happened."""
