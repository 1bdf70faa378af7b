"""Lock files and bundles: writing them, and planning a stack from them."""
