"""AWS g5g hosts. No published wheel has code for their T4G, so one of them builds it for all."""

g5g = ["g5g-1.example.com", "g5g-2.example.com"]
