"""x86_64 cloud hosts of any distribution and GPU. Each gets the newest stack that fits it."""

gpu = ["gpu-1.example.com", "gpu-2.example.com", ("gpu-3.example.com", {"ssh_user": "ec2-user"})]
