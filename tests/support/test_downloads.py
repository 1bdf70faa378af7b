import hashlib
import itertools
import random
import socket
import ssl
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import requests

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.support import downloads, local
from pyinfra_ort_gpu.support.downloads import fetch
from pyinfra_ort_gpu.support.local import cache_dir, sha256_file
from pyinfra_ort_gpu.support.text import redact
from tests.catalog.loopback import serving

BODY = random.Random(0).randbytes(1 << 22)
HASH = hashlib.sha256(BODY).hexdigest()


@pytest.fixture(autouse=True)
def _own_cache_and_session(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    downloads.session.cache_clear()
    yield
    downloads.session.cache_clear()


@pytest.fixture
def server():
    with serving() as running:
        running.file = running.add("/a%2Bb.whl", BODY)
        yield running


def refusal(*args):
    with pytest.raises(FindingError) as caught:
        fetch(*args)
    (finding,) = caught.value.findings
    assert finding.code == "download-failed"
    assert "s3cret" not in "".join(traceback.format_exception(caught.value)) + finding.remedy
    assert not list(cache_dir().rglob("*.whl"))
    return finding


def test_cache_dir_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", "/xdg")
    assert cache_dir() == tmp_path / "cache"
    monkeypatch.delenv("ORT_GPU_CACHE")
    assert cache_dir() == Path("/xdg/ort-gpu")
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_dir() == Path.home() / ".cache/ort-gpu"


def test_a_file_is_downloaded_once(server):
    path = fetch(server.file, HASH)
    assert (path.name, path.read_bytes()) == ("a+b.whl", BODY)
    assert fetch(server.file, HASH.upper()) == path
    assert len(server.requests) == 1


def test_a_damaged_cache_entry_is_replaced(server):
    fetch(server.file, HASH).write_bytes(b"rot")
    assert fetch(server.file, HASH).read_bytes() == BODY


def test_without_a_hash_the_current_content_is_fetched(server):
    first = fetch(server.file, None)
    server.add("/a%2Bb.whl", b"newer")
    assert fetch(server.file, None).read_bytes() == b"newer"
    assert sha256_file(first) == HASH == first.parent.name


@pytest.mark.parametrize("spell", [lambda path: path, str, Path.as_uri])
def test_local_files(tmp_path, spell):
    source = tmp_path / "my wheel.whl"
    source.write_bytes(BODY)
    path = fetch(spell(source), HASH, "../renamed.whl")
    assert path == cache_dir() / "files" / HASH / "renamed.whl"
    assert path.read_bytes() == source.read_bytes()


def test_a_transfer_resumes_for_as_long_as_it_advances(server):
    server.faults = ["cut"] * 5
    assert fetch(server.file, HASH).read_bytes() == BODY
    assert [wanted for _, _, wanted in server.requests[:2]] == [None, f"bytes={len(BODY) // 2}-"]


def test_a_server_without_ranges_sends_it_all_again(server):
    server.faults, server.ranges = ["cut"], False
    assert fetch(server.file, HASH).read_bytes() == BODY


@pytest.mark.parametrize(
    ("left", "requests"),
    [(BODY[:99], 1), (BODY, 1), (b"wrong", 2), (BODY + b"!", 2)],
    ids=["beginning", "whole", "wrong", "too long"],
)
def test_what_an_earlier_run_left_is_used_if_right(server, left, requests):
    folder = cache_dir() / "files" / HASH
    folder.mkdir(parents=True)
    (folder / ".partial").write_bytes(left)
    assert fetch(server.file, HASH).read_bytes() == BODY
    assert server.requests[0][2] == f"bytes={len(left)}-"
    assert len(server.requests) == requests


def test_temporary_faults_are_retried(server, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT", (5, 0.5))
    server.faults = [503, "stall", 429]
    assert fetch(server.file, HASH).read_bytes() == BODY


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (401, 1), (502, 4)])
def test_http_errors_keep_credentials_out(server, status, tries):
    server.faults = [status] * 9
    url = server.file.replace("://", "://me:s3cret@") + "?token=s3cret"
    assert f"HTTP {status}" in refusal(url, HASH).message
    assert len(server.requests) == tries


def test_a_closed_port():
    with socket.socket() as unlistened:
        unlistened.bind(("127.0.0.1", 0))
        url = f"http://me:s3cret@127.0.0.1:{unlistened.getsockname()[1]}/a.whl"
        assert "refused" in refusal(url, HASH).message


def test_a_wrong_hash(server):
    assert f"is {HASH}, not {'0' * 64}" in refusal(server.file, "0" * 64).message


def test_the_time_limit(server, monkeypatch):
    monkeypatch.setattr(downloads, "TIME_LIMIT", 0)
    assert "not complete" in refusal(server.file, HASH).message


def test_bad_input(server, tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.whl", None).message
    assert "not a SHA-256" in refusal(server.file, "../abc").message
    assert "not a valid" in refusal(server.file.replace("http:", "htp:"), HASH).message


def test_a_full_disk_is_no_fault_of_the_server(server):
    with pytest.raises(FindingError) as caught:
        downloads.download(server.file, Path("/dev/full"), None)
    assert caught.value.findings[0].code == "disk-full"


def test_ssl_cert_file_decides_what_is_trusted(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(variable, raising=False)
    with serving(tls) as server:
        url = server.add("/a.whl", BODY)
        assert "SSL_CERT_FILE" in refusal(url, HASH).remedy
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        downloads.session.cache_clear()
        assert fetch(url, HASH).read_bytes() == BODY

        # Beside requests' own variable, either file may be the one that vouches for the server.
        for ours, theirs in itertools.permutations([str(certificate), requests.certs.where()]):
            monkeypatch.setenv("SSL_CERT_FILE", ours)
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", theirs)
            downloads.session.cache_clear()
            assert fetch(url, None).read_bytes() == BODY


def test_a_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with serving() as proxy:
        proxy.add(server.file, BODY)
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetch(server.file, HASH).read_bytes() == BODY
    assert server.requests == []


def test_greenlets_share_one_download(server):
    program = """
from gevent import monkey; monkey.patch_all()
import sys, gevent
from pyinfra_ort_gpu.support.downloads import fetch
jobs = [gevent.spawn(fetch, *sys.argv[1:]) for _ in range(8)]
print(*{job.get() for job in jobs})
"""
    command = [sys.executable, "-c", program, server.file, HASH]
    path = subprocess.check_output(command, text=True, timeout=60).strip()
    assert Path(path).read_bytes() == BODY
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://u:p@a.test/x and ftp://t@b.test.", "at https://a.test/x and ftp://b.test."),
        ("https://me@corp.test:p@ss@a.test/x", "https://a.test/x"),
        ("https://u:p/q@a.test/x", "https://a.test/x"),
        ("https://a.test/x?v=1&X-Amz-Signature=abc", "https://a.test/x?v=***&X-Amz-Signature=***"),
        ("git+https://a.test:8443/r.git@v1", "git+https://a.test:8443/r.git@v1"),
        ("https://a.test mailed me@b.test", "https://a.test mailed me@b.test"),
    ],
)
def test_redact(text, shown):
    assert redact(text) == shown


def test_a_large_files_digest_outlasts_the_run_but_not_a_change(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "model.onnx"
    path.write_bytes(bytes(1 << 24))
    first = sha256_file(path)
    local._digest.cache_clear()
    with monkeypatch.context() as patched:
        patched.setattr(local, "sha256_uncached", lambda path: pytest.fail("it was read again"))
        assert sha256_file(path) == first
    with path.open("r+b") as stream:
        stream.write(b"x")
    assert sha256_file(path) != first
