from tests.plan.conftest import _own_folders  # noqa: F401
