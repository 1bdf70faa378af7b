"""Changes outside the prefix: packages, their repository, the loader's settings and the driver."""
