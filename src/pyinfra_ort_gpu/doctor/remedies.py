"""Commands that repair an environment when they are pasted into a shell on its host."""

from collections.abc import Sequence
from shlex import join, quote

from ..catalog.cuda import defects
from ..model.stack import Spec
from .case import Case
from .environment import Binary, Distribution
from .loader import Found

NO_RELEASE = "No published release fits this Python on this host. `ort-gpu plan` says what would."


def sudo(case: Case) -> str:
    return "" if case.host.user == "root" else "sudo "


def pip(
    case: Case, remove: Sequence[str] = (), add: Sequence[str] = (), again: bool = False
) -> str:
    """Write a command for the environment's installer. `again` reinstalls the same version."""
    if case.redeploy:
        return case.redeploy
    tools, python = case.environment.tools, case.environment.python
    steps, options, yes = [], [], ["-y"]
    if "pip" not in tools and "uv" in tools:
        tool, options, yes = [tools["uv"], "pip"], ["--python", python], []
    elif not {"pip", "ensurepip"} & {*tools} and "pip3" in tools:
        tool = [tools["pip3"], "--python", python]
    else:
        tool = [python, "-m", "pip"]
        if "pip" not in tools:
            if "ensurepip" not in tools:  # Debian and Ubuntu package it apart
                steps.append(system_install(case, f"python{case.environment.version}-venv"))
            steps.append(join([python, "-m", "ensurepip"]))
    if "managed" in tools:
        options.append("--break-system-packages")
    if remove:
        steps.append(join([*tool, "uninstall", *yes, *options, *remove]))
    if add:
        force = ["--force-reinstall", "--no-deps"] if again else []
        steps.append(join([*tool, "install", *options, *force, *add]))
    return " && ".join(steps)


def system_install(case: Case, deb: str, rpm: str | None = None) -> str:
    if "apt-get" in case.environment.tools:
        return f"{sudo(case)}apt-get install -y {deb}"
    return f"{sudo(case)}dnf install -y {rpm or deb}"


def conda_install(case: Case, *arguments: str) -> str:
    environment = case.environment
    return join([environment.tools["conda"], "install", "-y", "-p", environment.prefix, *arguments])


def ort_distributions(case: Case) -> list[Distribution]:
    """List the installed distributions that write the package `onnxruntime`."""
    return [
        each
        for each in case.environment.distributions
        if each.name in ("onnxruntime", "onnxruntime-gpu")
        or any(path.startswith("onnxruntime/") for path in each.files)
    ]


def switch(case: Case, spec: Spec | None) -> str:
    """Write a command that moves to another release. It uninstalls first, as they share files."""
    if not spec:
        return case.redeploy or NO_RELEASE
    build = spec.wheel.build
    wheel = spec.wheel.origin if spec.wheel.source == "url" else f"onnxruntime-gpu=={build.version}"
    constraints = [defect.constraint for defect in defects(build) if defect.constraint]
    names = sorted({each.name for each in ort_distributions(case)})
    return pip(case, names, [wheel, *constraints])


def reinstall(case: Case, file: Binary) -> str | None:
    """Write a command that reinstalls the package of a library, if it came from one."""
    environment = case.environment
    if case.redeploy:
        return case.redeploy
    if owners := environment.owners(file):
        return pip(case, add=[f"{owners[0].name}=={owners[0].version}"], again=True)
    if name := environment.conda.get(file.real):
        return conda_install(case, "--force-reinstall", name)
    if file.folder in environment.search.defaults or file.real.startswith("/usr/local/cuda"):
        path = quote(file.real)
        if "apt-get" in environment.tools:
            return f'{sudo(case)}apt-get install -y --reinstall "$(dpkg -S {path} | cut -d: -f1)"'
        return f'{sudo(case)}dnf reinstall -y "$(rpm -qf {path})"'
    return None


def put_first(folders: Sequence[str]) -> str:
    path = quote(":".join(dict.fromkeys(folders)))
    return f'export LD_LIBRARY_PATH={path}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def take_away(case: Case, found: Found) -> str:
    """Write a command that stops the loader from finding this file."""
    if found.route == "path":
        rest = [entry for entry, folder in case.environment.search.path if folder != found.folder]
        return (
            f"export LD_LIBRARY_PATH={quote(':'.join(rest))}" if rest else "unset LD_LIBRARY_PATH"
        )
    if found.route == "preloaded":
        if case.environment.variables.get("LD_PRELOAD"):
            return "unset LD_PRELOAD"
        return f"Stop the code that loads {found.file.real} as Python starts."
    for file, folders in case.host.loader.files if found.route == "system" else ():
        # The file may reach the folder through a link, such as /usr/local/cuda.
        for folder in folders:
            link = case.host.loader.cuda_link or "/usr/local/cuda"
            if found.folder in (folder.rstrip("/"), folder.replace("/usr/local/cuda/", f"{link}/")):
                pattern = "".join(c if c.isalnum() or c == "/" else f"[{c}]" for c in folder)
                script = quote(f"\\|^\\s*{pattern}\\s*$|d")
                return f"{sudo(case)}sed -i {script} {quote(file)} && {sudo(case)}ldconfig"
    return (
        f"Move {found.folder}/{found.file.soname or 'that file'} away, then run ldconfig as root."
    )
