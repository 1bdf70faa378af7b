"""What a release stored opens in every later one. Add samples here, and never change one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.manifest import manifest_from_json, spec_to_json
from pyinfra_ort_gpu.onhost.system import record
from pyinfra_ort_gpu.plan.locks.lockfiles import read_folder
from pyinfra_ort_gpu.system.record import read_record, record_error
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described, planned

HERE = Path(__file__).parent
STACK = "ORT 1.26.0, Python 3.12, CUDA 12.8 (packages), cuDNN 9.29.0.40"


def test_manifest_1_opens_and_its_stack_stays():
    manifest = manifest_from_json(json.loads((HERE / "manifest-1.json").read_text()))
    assert (manifest.generation, str(manifest.spec)) == (3, STACK)
    assert planned(holding(described(), manifest.spec)).action == "keep"


def test_lock_1_opens_and_is_followed():
    (file,) = read_folder(HERE)
    assert file.lock.system == (("libcublas-12-8", "12.8.4.1-1"),)
    plan = planned(described(), locks=str(HERE))
    assert (str(plan.spec), plan.lock) == (STACK, file.lock)


def test_a_spec_of_format_1_is_written_as_it_was_read():
    stored = json.loads((HERE / "manifest-1.json").read_text())
    written = spec_to_json(manifest_from_json(stored).spec)
    assert (written["cuda"], "pins" in written) == (stored["cuda"], False)


def test_a_lock_of_a_newer_format_is_refused(tmp_path):
    path = Path(shutil.copy(HERE / "pylock.format-1.toml", tmp_path))
    path.write_text(path.read_text().replace("format = 1", "format = 2"))
    with pytest.raises(FindingError) as caught:
        read_folder(tmp_path)
    assert caught.value.findings[0].code == "newer-format"


def test_a_stack_that_the_locks_miss_is_refused():
    plan = planned(described(), locks=str(HERE), stacks={"other": {}})
    assert (plan.action, [finding.code for finding in plan.findings]) == ("refuse", ["lock-stale"])


def test_an_emptied_lock_is_no_missing_lock(tmp_path):
    (tmp_path / "pylock.default.toml").touch()
    assert planned(described(), locks=str(tmp_path)).action == "refuse"


def test_system_record_1_opens_on_the_controller_and_on_the_host(monkeypatch):
    path = HERE / "system-1.json"
    host = replace(described(), system_record=path.read_text())
    read = read_record(host)
    assert (record_error(host), read.prefixes, read.strict) == (None, ("/opt/ort-gpu",), True)
    assert (read.toolkits, read.undoable) == (("/usr/local/cuda-12.8",), True)
    monkeypatch.setattr(record, "RECORD", str(path))
    assert "libcublas-12-8" in record.Record().names("packages")


def test_a_rollback_still_holds():
    spec = planned(described(), version="1.26").spec
    host = holding(described(), spec, held=(HERE / "held").read_text().strip())
    assert planned(host, version="1.32", cuda_source="wheels").held
