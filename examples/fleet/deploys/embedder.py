"""Ship the embedder. Its account and its unit come first, since ort_gpu() uses both."""

from pyinfra.operations import files, server, systemd

from pyinfra_ort_gpu.deploys import ort_gpu

server.user(name="Make the account", user="embedder", system=True, ensure_home=False)
unit = files.put(
    name="Write the unit",
    src="files/embedder.service",
    dest="/etc/systemd/system/embedder.service",
    mode="644",
)
systemd.daemon_reload(name="Have systemd read it", _if=unit.did_change)

release = ort_gpu()

systemd.service(name="Start it at boot", service="embedder", enabled=True)
systemd.service(
    name="Apply a changed unit",
    service="embedder",
    restarted=True,
    _if=[unit.did_change, release.did_not_change],
)
