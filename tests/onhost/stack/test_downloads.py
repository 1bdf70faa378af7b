"""How a host measures uv's downloads."""

import os
import socket

from pyinfra_ort_gpu.onhost.agent import channel
from pyinfra_ort_gpu.onhost.stack import downloads


def test_bytes_count_as_they_arrive_and_stay_counted(monkeypatch):
    events = []
    monkeypatch.setattr(channel, "send", events.append)
    monkeypatch.setattr(downloads, "_PERIOD", 3600)
    with socket.create_server(("127.0.0.1", 0)) as server, downloads.DownloadMeter() as meter:
        meter.running.add(os.getpid())
        meter.read("Downloading cudnn (1024.5GiB)")
        meter.read("Downloading numpy (16.0MiB)")
        assert meter.total == (1024 << 30) + (528 << 20)
        before = meter.measure()  # other tests may have left connections open
        with socket.create_connection(server.getsockname()) as client, server.accept()[0] as peer:
            peer.sendall(bytes(30000))
            client.recv(30000, socket.MSG_WAITALL)
            assert meter.measure() - before == 30000
        assert meter.measure() - before == 30000
        meter.running.clear()
        meter.received.clear()  # as under a kernel that does not tell
        meter.read("Downloaded numpy")
        assert meter.measure() == 16 << 20
    assert events == [{"progress": "downloading packages"}, {"downloaded": [0, 0]}]
