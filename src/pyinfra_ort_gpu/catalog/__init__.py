"""What is known about wheels, GPUs and platforms: data, and the code that measures it."""
