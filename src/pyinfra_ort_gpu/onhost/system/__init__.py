"""Changes outside the prefix: packages, their repository, the loader's settings and the driver.

`tasks`, `driver` and `module` serve the requests that `protocol` declares. Every installation goes
through `packages`, which has a package manager from `managers/` simulate it, and `checks` judge
that. `record` notes each change so that it can be undone.
"""
