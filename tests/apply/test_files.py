"""`ort_files`: each generation holds its own, and a host stores each file once."""

import os
import shutil
import stat
from unittest.mock import patch

import pytest

from pyinfra_ort_gpu.onhost.agent import files
from pyinfra_ort_gpu.onhost.stack.protocol import BUILD
from pyinfra_ort_gpu.plan import release_files
from pyinfra_ort_gpu.remote.agent import Agent
from pyinfra_ort_gpu.support import progress
from pyinfra_ort_gpu.support.steps import rows_of
from tests.apply.bench import Bench, codes


@pytest.fixture(params=[False], ids=["remote"])
def bench(tmp_path, request, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    made = Bench(tmp_path)
    made.is_local = request.param
    made.models = tmp_path / "my models"
    made.models.mkdir()
    (made.models / "big.onnx").write_text("weights 1" * 100)
    (made.models / "labels.txt").write_text("cat")
    made.wanted = {"files": {"models": str(made.models)}}
    with made.patches:
        yield made


def deploy(bench, **settings):
    outcome = bench.job("deploy", **bench.wanted | settings)
    assert outcome.ok, outcome.findings
    return outcome.stacks[0]


def held(bench, name, link="current"):
    return bench.stack / link / "files/models" / name


def stored(bench):
    """The content of every file that the host keeps outside its generations."""
    tools = bench.stack.parent / ".ort-gpu"
    paths = [*tools.glob("store/*.*"), *tools.glob("files/*/content")]
    return sorted(path.read_text()[:9] for path in paths)


@pytest.mark.parametrize("bench", [False, True], ids=["remote", "local"], indirect=True)
def test_a_change_is_a_new_generation_and_a_rollback_takes_it_back(bench):
    deploy(bench)
    assert not deploy(bench).changed
    old = held(bench, "big.onnx").resolve()
    with open(bench.models / "big.onnx", "r+") as model:  # in place, as a training run would
        model.write("weights 2")
    assert bench.status(**bench.wanted).stacks[0].pending == "change files/models"

    failed = bench.job(
        "deploy", check="grep 'weights 9' $ORT_GPU_GENERATION/files/*/*", **bench.wanted
    )
    assert codes(failed) == ["check-failed"]
    assert held(bench, "big.onnx").read_text().startswith("weights 1")
    assert deploy(bench).note == "new, generation 2"
    assert held(bench, "big.onnx").read_text().startswith("weights 2")
    assert old.read_text().startswith("weights 1")
    assert held(bench, "labels.txt").samefile(held(bench, "labels.txt", "previous"))

    assert bench.job("rollback", **bench.wanted).ok
    bench.job("deploy", **bench.wanted)
    assert held(bench, "big.onnx").resolve() == old
    (bench.models / "big.onnx").write_text("weights 3")
    deploy(bench)
    assert held(bench, "big.onnx").read_text() == "weights 3"


def test_an_unchanged_file_is_not_sent_hashed_or_stored_again(bench, monkeypatch):
    deploy(bench)
    first = held(bench, "big.onnx").stat()

    def guarded(original):
        def run(path, *more):
            assert not os.path.samestat(os.stat(path), first)
            assert not str(path).endswith("big.onnx")
            return original(path, *more)

        return run

    monkeypatch.setattr(files, "sha256", guarded(files.sha256))
    monkeypatch.setattr(release_files, "sha256_uncached", guarded(release_files.sha256_uncached))
    said = []
    bench.log = said.append
    for label in ("dog", "cow", "hen"):
        (bench.models / "labels.txt").write_text(label)
        assert deploy(bench).changed
    assert os.path.samestat(held(bench, "big.onnx").stat(), first)
    assert [line for line in said if "ort_files" in line] == [
        "default: sending 1 of ort_files, 0 MB"
    ] * 3
    assert stored(bench) == ["cow", "hen", "weights 1"]


def test_the_live_row_moves_on_once_the_files_are_sent(bench):
    rows = {}
    original = Agent.call

    def call(agent, task, *arguments, **options):
        rows[task.name] = [row.text for row in rows_of(progress.display.steps)]
        return original(agent, task, *arguments, **options)

    with patch.object(Agent, "call", call):  # monkeypatch would put the bench's back for good
        deploy(bench)
    assert rows[BUILD.name] == ["installing packages"]


def test_the_files_of_failed_changes_do_not_pile_up(bench):
    deploy(bench)
    bench.flag("bad-check")
    for number in "234":
        (bench.models / "big.onnx").write_text(f"weights {number}" * 100)
        assert not bench.job("deploy", **bench.wanted).ok
    assert stored(bench) == ["cat", "weights 1", "weights 4"]
    bench.flag("bad-check", on=False)
    deploy(bench, files=None, keep=1)
    assert stored(bench) == []
    assert not (bench.stack / "current/files").exists()


@pytest.mark.parametrize("silently", [False, True])
def test_a_damaged_file_is_found_and_replaced_in_every_generation(bench, silently):
    deploy(bench, version="1.26")
    deploy(bench, version="1.32")
    path = held(bench, "big.onnx")
    before = path.stat()
    path.chmod(0o644)
    path.write_text("weights ?" * 100)
    if silently:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        outcome = bench.job("verify", **bench.wanted)
        assert codes(outcome) == ["library-corrupt"]
        assert "files/models/big.onnx" in outcome.findings[0].message
    bench.touched()
    assert deploy(bench).note == "repaired as generation 3"
    assert path.read_text().startswith("weights 1")
    assert bench.job("rollback", **bench.wanted).ok
    assert (bench.release(), path.read_text()[:9]) == ("1.26.0", "weights 1")


def test_a_stack_that_was_rolled_back_is_repaired_with_its_own_files(bench):
    deploy(bench)
    (bench.models / "big.onnx").write_text("weights 2")
    deploy(bench)
    assert bench.job("rollback", **bench.wanted).ok
    held(bench, "big.onnx").unlink()
    bench.touched()
    assert deploy(bench).note == "repaired as generation 3"
    assert held(bench, "big.onnx").read_text().startswith("weights 1")


def test_names_links_empty_folders_and_modes_arrive(bench):
    models = bench.models
    for name in ("empty", "closed", ".git", "-a b/ü"):
        (models / name).mkdir(parents=True)
    for name in ("closed/key", ".git/config", "-a b/ü/$x 'y'.txt", "run.sh", "secret", ".hidden"):
        (models / name).write_text("cat")
    (models / "link").symlink_to("big.onnx")
    (models / "linked folder").symlink_to("-a b")
    for name, mode in (("closed", 0o700), ("run.sh", 0o777), ("secret", 0o640)):
        (models / name).chmod(mode)
    both = {"files": {"models": str(models), "one.txt": str(models / "labels.txt")}}
    deploy(bench, **both)

    def mode(name):
        return stat.S_IMODE(held(bench, name).lstat().st_mode)

    modes = {"closed/key": 0o400, "secret": 0o400, "run.sh": 0o555, ".hidden": 0o444, "link": 0o444}
    assert {name: mode(name) for name in modes} == modes
    assert held(bench, "linked folder/ü/$x 'y'.txt").read_text() == "cat"
    assert held(bench, "empty").is_dir()
    assert not held(bench, ".git").exists()
    assert (bench.stack / "current/files/one.txt").read_text() == "cat"
    assert not deploy(bench, **both).changed
    (models / "labels.txt").chmod(0o600)
    assert deploy(bench, **both).changed
    assert mode("labels.txt") == 0o400


def test_many_small_files_take_few_commands(bench, monkeypatch):
    for number in range(600):
        (bench.models / f"{number}.txt").write_text(str(number))
    commands = []
    run = bench.run
    monkeypatch.setattr(bench, "run", lambda *given, **_: commands.append(given) or run(*given))
    deploy(bench)
    assert held(bench, "599.txt").read_text() == "599"
    assert len(commands) < 15


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda folder: (folder / "a").symlink_to("nowhere"), "a is a link that leads nowhere"),
        (lambda folder: (folder / "a").symlink_to("."), "a is a link to a folder above it"),
        (lambda folder: os.mkfifo(folder / "a"), "a is neither a file nor a folder"),
        (lambda folder: (folder / "a\nb").touch(), "holds a control character"),
        (shutil.rmtree, "my models, which the controller does not have"),
    ],
)
def test_what_cannot_be_sent_is_refused(bench, spoil, said):
    spoil(bench.models)
    outcome = bench.job("deploy", **bench.wanted)
    assert codes(outcome) == ["bad-setting"]
    assert said in outcome.findings[0].message
    assert not bench.stack.exists()


@pytest.mark.parametrize("name", ["..", ".", "", "a/b", "/etc", "a\\b", "a\n", "a" * 256, 1])
def test_a_name_cannot_lead_out_of_the_folder(bench, name):
    assert codes(bench.job("deploy", files={name: str(bench.models)})) == ["bad-setting"]


@pytest.mark.parametrize("spelling", ["{}/big.onnx", "files/models/big.onnx"])
def test_a_model_among_the_files_is_checked_where_the_generation_has_it(bench, spelling):
    deploy(bench, model=spelling.format(bench.models))
    (model,) = files.read_json(bench.stack / "current/checks.json")["models"]
    assert model["path"] == "files/models/big.onnx"
    assert not list(bench.stack.parent.glob(".ort-gpu/files/*/model.onnx"))
    outcome = bench.job("deploy", model="files/models/other.onnx", **bench.wanted)
    assert f"there is none at {bench.models}/other.onnx" in outcome.findings[0].remedy
