"""The deploys. Each is one pyinfra operation, and returns that operation's result.

Keyword arguments such as `ort_version="1.26"` override the host's data.
"""

from .apply.jobs import JOBS, Job
from .fleet.engine import Operation
from .fleet.exit_status import guard_pyinfra_command, mend_exit_status
from .fleet.run import fleet_deploy, run_job

__all__ = ["driver", "mend_exit_status", "ort_gpu", "remove", "rollback", "verify"]

guard_pyinfra_command()


@fleet_deploy("ONNX Runtime")
def ort_gpu(**settings: object) -> Operation:
    """Give the host the stacks that its settings ask for, and prove each with an inference."""
    return run_job(JOBS["deploy"], settings)


@fleet_deploy("ONNX Runtime")
def verify(**settings: object) -> Operation:
    """Run the inference on the installed stacks, and change none of them."""
    return run_job(JOBS["verify"], settings)


@fleet_deploy("ONNX Runtime")
def rollback(**settings: object) -> Operation:
    """Return a stack to its previous generation, if that one passes the verification."""
    return run_job(JOBS["rollback"], settings)


@fleet_deploy("ONNX Runtime")
def remove(**settings: object) -> Operation:
    """Remove a stack. Removing the last one also reverts the changes made to the system."""
    return run_job(JOBS["remove"], settings)


@fleet_deploy("NVIDIA driver")
def driver(**settings: object) -> Operation:
    """Install NVIDIA's driver on a host that has none, or the branch that `ort_driver` names.

    No other deploy changes the driver.
    """
    from .apply.driver import install_driver
    from .system.driver import plan_driver

    return run_job(
        Job("Install and load", "installing the driver", plan_driver, install_driver), settings
    )
