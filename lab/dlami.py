"""Lay a lab host out like AWS's Deep Learning Base GPU AMI, as public reports describe it.

It has several toolkits that no package owns. Each has a cuDNN of its own in `lib`, apart from
CUDA's libraries in `lib64`. A profile script puts the default toolkit on `LD_LIBRARY_PATH`, and
the user's `.bashrc` reads that script for commands over SSH too.
"""

import lab.cuda_packages as cuda_packages
import lab.wheels as wheels
from lab.host import LabHost
from lab.nvidia import RELEASES
from lab.packages import Link, Package

# The cuDNN that lies in each toolkit.
TOOLKITS = {"12.6": "9.5.1.17", "12.8": "9.10.2.21", "13.0": "9.14.0.64"}
DEFAULT = "/usr/local/cuda-12.8"
LIBRARY_PATH = (
    f"/opt/amazon/efa/lib:/opt/amazon/openmpi/lib:{DEFAULT}/lib:{DEFAULT}/lib64:{DEFAULT}:"
    f"{DEFAULT}/targets/x86_64-linux/lib/:/usr/local/lib:/usr/lib"
)


def lay_out(host: LabHost) -> LabHost:
    """Make the host Ubuntu 24.04 with those toolkits. Its user is `deploy`."""
    target = host.become("ubuntu-24.04").target
    files = {"/usr/local/cuda": Link(DEFAULT)}
    for minor, version in TOOLKITS.items():
        symbols = wheels.imported_symbols(RELEASES[int(minor[:2])])
        home = f"/usr/local/cuda-{minor}"
        for package in cuda_packages.toolkit(minor, target, symbols=symbols):
            files |= {path: file for path, file in package.files.items() if path.startswith(home)}
        cudnn, _ = cuda_packages.cudnn(version, minor, target, symbols=symbols)
        files |= {path.replace(target.libdir, f"{home}/lib"): f for path, f in cudnn.files.items()}
        files[f"/etc/ld.so.conf.d/cuda-{minor.replace('.', '-')}.conf"] = f"{home}/lib64\n"
    files["/etc/profile.d/dlami.sh"] = (
        f"export PATH={DEFAULT}/bin:$PATH\nexport LD_LIBRARY_PATH={LIBRARY_PATH}\n"
    )
    host.write("/run/dlami.deb", Package("dlami", files=files).build(target).read_bytes())
    host.run("""set -e
        dpkg-deb --extract /run/dlami.deb / && ldconfig
        sed -i '1i [ -n "$PS1" ] || . /etc/profile.d/dlami.sh' /home/deploy/.bashrc""")
    return host
