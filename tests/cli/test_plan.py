"""`ort-gpu plan --hosts`, as a user runs it."""

import json

import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.cli import main

T4 = {"name": "a", "os": "ubuntu", "os_version": "22.04", "arch": "x86_64"}
T4 |= {"driver": "535.183.01", "gpus": ["7.5"], "l4t": None}


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(hosts, *options):
        data = hosts if isinstance(hosts, bytes) else json.dumps(hosts).encode()
        (tmp_path / "hosts.json").write_bytes(data)
        return CliRunner().invoke(
            main, ["plan", "--hosts", "hosts.json", *options], catch_exceptions=False
        )

    return run


def test_the_json_of_a_plan(plan):
    result = plan(T4, "--json")
    (host,) = json.loads(result.stdout)["hosts"]
    assert (result.exit_code, host["name"], host["ok"], host["findings"]) == (0, "a", True, [])
    expected = {"name": "default", "ort": "1.23.2", "ort_source": "index", "python": "3.10"}
    expected |= {"cuda": "12.2", "cuda_source": "packages", "kernels": "native"}
    assert host["stacks"][0].items() >= expected.items()


def test_a_refusal_exits_1_with_json_in_the_files_order(plan):
    result = plan([T4 | {"name": "z", "driver": "418.87"}, T4], "--json")
    first, second = json.loads(result.stdout)["hosts"]
    assert (result.exit_code, first["name"], first["ok"], second["ok"]) == (1, "z", False, True)
    assert set(first["findings"][0]) == {"code", "severity", "message", "remedy"}


def test_a_fleet_with_two_releases_is_warned_of(plan):
    result = plan([T4, T4 | {"name": "b", "os_version": "24.04"}])
    assert result.exit_code == 0
    assert "1.23.2 on a; 1.26.0 on b" in " ".join(result.stdout.split())


def test_a_version_in_data_keeps_its_zeros(plan):
    result = plan(T4, "--json", "--data", "ort_version=1.20", "--data", "ort_python=3.10")
    assert json.loads(result.stdout)["hosts"][0]["stacks"][0]["ort"] == "1.20.2"
    result = plan(T4, "--json", "--data", "ort_cudnn=9.10")
    assert json.loads(result.stdout)["hosts"][0]["stacks"][0]["cudnn"].startswith("9.10.")
    assert plan(T4, "--data", "ort_cudnn=9.30").exit_code == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_from_windows_and_numbers_for_text(plan, encoding):
    text = json.dumps(T4 | {"pythons": ["3.10"]}, indent=1).replace("\n", "\r\n\r\n")
    text = text.replace('"3.10"', "3.10").replace('"22.04"', "22.04")
    assert plan(text.encode(encoding)).stdout == plan(T4).stdout


@pytest.mark.parametrize(
    ("hosts", "complaint"),
    [
        (b"{", "is not JSON"),
        ([], "describes no host"),
        ([T4, "b"], "host 2: expected an object"),
        (T4 | {"gpu": ["7.5"]}, "use gpus"),
        (T4 | {"gpus": ["T4"]}, "compute capabilities"),
        (T4 | {"os": "gentoo"}, "'glibc' is missing"),
    ],
)
def test_bad_files_exit_2(plan, hosts, complaint):
    result = plan(hosts)
    assert (result.exit_code, complaint in " ".join(result.stderr.split())) == (2, True)


def test_options_for_described_hosts_act_or_are_refused(plan):
    hosts = [T4, T4 | {"name": "b", "driver": "418.87"}]
    assert plan(hosts, "--limit", "b").stdout.startswith("b\n  default: refused\n")
    assert plan(hosts, "--limit", "c").exit_code == 2
    assert plan(hosts, "--group-data", ".").exit_code == 2


def test_the_json_names_a_watch_that_would_start(plan):
    (host,) = json.loads(plan(T4, "--json", "--data", "ort_watch=6h").stdout)["hosts"]
    assert "default: watch every 6h" in host["system"]
