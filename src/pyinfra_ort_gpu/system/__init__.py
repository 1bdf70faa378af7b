"""The controller's side of changes outside the prefix: apt, dnf, the loader and the driver."""
