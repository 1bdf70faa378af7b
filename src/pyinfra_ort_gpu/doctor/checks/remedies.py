"""Commands that repair an environment when they are pasted into a shell on its host."""

from collections.abc import Sequence
from shlex import join, quote

from ...model import nvidia
from ..environment.case import Case
from ..environment.loader import Found
from ..environment.model import Binary, folder_of

# A placeholder for a finding's remedy. `diagnose` replaces it by one command that repairs them all.
REPAIR = ""
# How each package manager installs, and which of a package's names it takes.
_MANAGERS = {
    "apt-get": ("install -y", "deb"),
    **dict.fromkeys(("dnf", "yum", "microdnf", "tdnf", "zypper"), ("install -y", "rpm")),
    "pacman": ("-S --noconfirm", "arch"),
}


def sudo(case: Case) -> str:
    """Return the prefix that runs a command as root on this host."""
    return "" if case.host.user == "root" else "sudo "


def pip(case: Case, remove: Sequence[str] = (), *installs: Sequence[str]) -> str:
    """Write a shell command for the environment's pip or uv.

    It uninstalls the packages in `remove`, and then runs one install for each list of arguments.
    """
    if not remove and not any(installs):
        return ""
    if case.redeploy:
        return case.redeploy
    tools = case.environment.record["tools"]
    python = case.environment.python
    steps = []
    options = []
    yes = ["-y"]
    if "uv" in tools and ("pip" not in tools or case.environment.record["kind"] == "uv"):
        tool = [tools["uv"], "pip"]
        options = ["--python", python]
        yes = []
    elif not {"pip", "ensurepip"} & {*tools} and "pip3" in tools:
        tool = [tools["pip3"], "--python", python]
    else:
        tool = [python, "-m", "pip"]
        if "pip" not in tools:
            if "ensurepip" not in tools:  # Debian and Ubuntu package it apart
                deb = f"python{case.environment.version}-venv"
                steps.append(system_install(case, deb=deb, rpm="python3-pip", arch="python-pip"))
            steps.append(join([python, "-m", "ensurepip"]))
    if "managed" in tools:
        options.append("--break-system-packages")
    if remove:
        steps.append(join([*tool, "uninstall", *yes, *options, *remove]))
    steps += [join([*tool, "install", *options, *words]) for words in installs if words]
    return " && ".join(steps)


def uv_add(case: Case, requirements: Sequence[str]) -> str | None:
    """Write a `uv add` command, or return None if the environment belongs to no uv project."""
    tools = case.environment.record["tools"]
    if "project" not in tools or "uv" not in tools:
        return None
    return join([tools["uv"], "add", "--project", tools["project"], *requirements])


def system_install(case: Case, **names: str) -> str:
    """Write a command that installs a system package, named by `deb=`, `rpm=` and `arch=`."""
    for program, (verb, kind) in _MANAGERS.items():
        if program in case.environment.record["tools"]:
            name = names.get(kind) or names.get("rpm") or names["deb"]
            return f"{sudo(case)}{program} {verb} {name}"
    return f"Install {names['deb']} with the host's package manager."


def conda_install(case: Case, *arguments: str) -> str:
    """Write a `conda install` command for this environment, with the conda that made it."""
    environment = case.environment
    program = environment.record["tools"].get("conda", "conda")
    # conda offers its CUDA builds only where it sees a driver.
    blind = "" if case.host.driver.version else f"CONDA_OVERRIDE_CUDA={nvidia.MAJORS[-1]}.0 "
    return blind + join([program, "install", "-y", "-p", environment.record["prefix"], *arguments])


def reinstall(case: Case, file: Binary) -> str:
    """Write a command that reinstalls a library's conda or system package, or return REPAIR."""
    environment = case.environment
    if case.redeploy:
        return case.redeploy
    name = environment.record["conda"].get(file["real"])
    if name:
        return conda_install(case, "--force-reinstall", name)
    if folder_of(file) in environment.record["search"]["defaults"] or file["real"].startswith(
        "/usr/local/cuda"
    ):
        path = quote(file["real"])
        if "apt-get" in environment.record["tools"]:
            return f'{sudo(case)}apt-get install -y --reinstall "$(dpkg -S {path} | cut -d: -f1)"'
        program = next(
            (name for name in ("dnf", "yum") if name in environment.record["tools"]), None
        )
        if program:
            return f'{sudo(case)}{program} reinstall -y "$(rpm -qf {path})"'
    return REPAIR


def put_first(folders: Sequence[str]) -> str:
    """Write a command that puts these folders at the start of LD_LIBRARY_PATH."""
    path = quote(":".join(dict.fromkeys(folders)))
    return f'export LD_LIBRARY_PATH={path}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'


def hide_from_loader(case: Case, found: Found) -> str:
    """Write a command that stops the loader from finding this file."""
    if found.route == "path":
        rest = [
            entry
            for entry, folder in case.environment.record["search"]["path"]
            if folder != found.folder
        ]
        return (
            f"export LD_LIBRARY_PATH={quote(':'.join(rest))}" if rest else "unset LD_LIBRARY_PATH"
        )
    if found.route == "preloaded":
        if case.environment.record["variables"].get("LD_PRELOAD"):
            return "unset LD_PRELOAD"
        return f"Stop the code that loads {found.file['real']} as Python starts."
    for file, folders in case.host.loader.files if found.route == "system" else ():
        # The file may reach the folder through a link, such as /usr/local/cuda.
        for folder in folders:
            link = case.host.loader.cuda_link or "/usr/local/cuda"
            if found.folder in (folder.rstrip("/"), folder.replace("/usr/local/cuda/", f"{link}/")):
                pattern = "".join(c if c.isalnum() or c == "/" else f"[{c}]" for c in folder)
                script = quote(f"\\|^\\s*{pattern}\\s*$|d")
                return f"{sudo(case)}sed -i {script} {quote(file)} && {sudo(case)}ldconfig"
    name = found.file.get("soname", "") or "that file"
    return f"Move {found.folder}/{name} away, then run ldconfig as root."
