"""Whatever happens to a stack, and wherever a change is cut off, its state stays valid."""

import os
import shutil
import tempfile
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pyinfra_ort_gpu.model.stack import Origin
from tests.apply.bench import LIBRARY, Bench, codes

OLD, MIDDLE, NEW = "1.22.0", "1.26.0", "1.32.0"
CUTS = st.none() | st.integers(0, 45)
MODELS = st.sampled_from(["first", "second", "third"])
HARM = {
    "library": lambda stack: (stack / "current" / LIBRARY).write_text("harmed"),
    "manifest": lambda stack: (stack / "current/manifest.json").write_text("{"),
    "manifest's copy": lambda stack: (stack / "current/.manifest.json").write_text(""),
    "verdict": lambda stack: (stack / "current/verdict.json").write_text("[1"),
    "held": lambda stack: (stack / "held").exists() and (stack / "held").write_text(""),
    "link": lambda stack: (stack / "current").unlink(),
}


def ill(release):
    return f"failing-onnxruntime_gpu-{release}.dist-info"


class Stack(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.bench = Bench(tempfile.mkdtemp())
        self.model = self.bench.folder / "model"
        self.ship_model("first")
        self.wanted = {"version": MIDDLE, "system_site_packages": False, **self.application}
        self.holds = []  # the settings under which a rollback may have been made
        self.harmed = set()  # the generations whose library is harmed
        self.lost = False  # the link `current` was deleted
        self.failure = None  # the code with which the last change failed

    def teardown(self):
        self.bench.patches.close()
        shutil.rmtree(self.bench.folder)

    @property
    def generation(self):
        return self.bench.linked("current")

    def ship_model(self, content):
        """Give the application another model, and a check that passes with that one alone."""
        self.model.write_text(content)
        check = (
            f"cd $ORT_GPU_GENERATION && test ! -e {self.bench.folder}/bad-check"
            f" && {{ grep -qx {content} files/model || ! touch {self.bench.folder}/mismatch; }}"
            f" && echo {content} >passed"
        )
        self.application = {"files": {"model": str(self.model)}, "check": check}

    @initialize(upgrade=st.sampled_from(["passed", "unhealthy", None]))
    def install(self, upgrade):
        """Most histories begin with an upgrade, since few would otherwise reach a hold."""
        assert self.bench.job("deploy", version=OLD, **self.application).ok
        if upgrade:
            self.bench.flag(ill(MIDDLE), on=upgrade == "unhealthy")
            assert self.deploy(False, None).ok == (upgrade == "passed")

    @rule(content=MODELS, cut=CUTS)
    def change_the_model(self, content, cut):
        self.ship_model(content)
        self.wanted = self.wanted | self.application
        self.deploy(False, cut)

    @precondition(lambda self: self.generation)
    @rule()
    def verify_without_the_settings(self):
        passed = self.generation / "passed"
        content = passed.read_text()
        os.utime(passed, (0, 0))
        if self.bench.job("verify", check=None).ok:
            assert (passed.read_text(), passed.stat().st_mtime > 0) == (content, True)
            self.failure = None if self.failure == "check-failed" else self.failure

    @rule(version=st.sampled_from([None, OLD, MIDDLE, NEW]), shared=st.booleans(), cut=CUTS)
    def change_settings(self, version, shared, cut):
        self.wanted = {"version": version, "system_site_packages": shared, **self.application}
        self.deploy(False, cut)

    @rule(name=st.sampled_from(["bad-check", "bad-hook", ill(MIDDLE), ill(NEW)]), on=st.booleans())
    def break_or_mend_the_application(self, name, on):
        self.bench.flag(name, on)

    @rule(upgrade=st.booleans(), cut=CUTS)
    def deploy_again(self, upgrade, cut):
        self.deploy(upgrade, cut)

    @rule(cut=CUTS)
    def retry(self, cut):
        assert "rolled-back" not in codes(self.deploy(False, cut, retry=True))

    @rule(content=MODELS, healthy=st.booleans())
    def fill_the_disk_after_the_switch(self, content, healthy):
        full, generation = self.bench.full, self.generation
        self.ship_model(content)
        self.wanted = self.wanted | self.application
        only_the_old = {} if healthy else {"health": f"test $ORT_GPU_CURRENT -ef {generation}"}
        outcome = self.deploy(False, None, on_switch=f"touch {full}", **only_the_old)
        went_ahead = self.generation != generation and generation
        assert not (went_ahead and "disk-full" in codes(outcome))
        self.bench.flag(full.name, on=False)
        self.failure = None  # there was no room to record it

    def hold_is_damaged(self):
        """Such a hold has lost its settings, and holds against any."""
        lines = (self.bench.stack / "held").read_text().splitlines()
        return all(line.startswith("generation") for line in lines)

    def deploy(self, upgrade, cut, **run):
        run = {"typed": {"keep": None}} | run
        bench, pin = self.bench, self.wanted["version"]
        before, previous = bench.release(), bench.release("previous")
        generation, pending = self.generation, (bench.stack / "switched").exists()
        status = bench.status(**self.wanted, typed=run["typed"])
        held = any(stack.rolled_back for stack in status.stacks)
        held = held and not run.get("retry")
        outcome = bench.job("deploy", cut, upgrade=upgrade, **self.wanted, **run)
        now = bench.release()

        fresh = before is None and not self.lost
        asked = before if held else pin or (NEW if upgrade or fresh else before)
        assert now in (before, asked) or (pending and now == previous)
        if self.generation != generation and generation in self.harmed and previous and not held:
            assert previous in (now, bench.release("previous"))
        stated = "rolled-back" in codes(outcome, "warning")
        assert not stated or held
        assert not held or self.wanted in self.holds or self.hold_is_damaged()
        if outcome.ok:
            assert now == asked
            assert stated or (self.generation / "files/model").read_text() == self.model.read_text()
            assert self.generation not in self.harmed
            self.holds = self.holds if stated else []
        elif bench.cut or "unhealthy" in codes(outcome):
            self.holds.append(self.wanted)
        refused = outcome.stacks and outcome.stacks[0].status == "refused"
        if not refused:
            self.failure = None if bench.cut else next(iter(codes(outcome)), None)
        return outcome

    @rule(cut=CUTS)
    def run_with_fewer_settings(self, cut):
        """Give `ort_keep` as `--data`, and forget it. Any other deploy drops it on purpose."""
        self.deploy(False, cut, typed={"keep": 9})
        generations = set(self.bench.stack.glob("generations/*"))
        was_given = self.generation and not self.bench.cut and not self.failure
        if (self.bench.stack / "origin.json").exists():
            assert codes(self.bench.job("deploy", **self.wanted))[0] == "other-settings"
            assert set(self.bench.stack.glob("generations/*")) == generations
        else:
            assert not was_given or not self.bench.status(**self.wanted).ok

    @rule(cut=CUTS)
    def run_from_another_folder(self, cut):
        """The mirror is named from the fleet's folder, so a run that missed that would fail."""
        fleet = self.bench.folder / "fleet"
        (fleet / "mirror").mkdir(parents=True, exist_ok=True)
        (fleet / "inventory.py").touch()
        with pytest.MonkeyPatch.context() as patched:
            patched.chdir(fleet.parent)
            run = {"inventory": "fleet/inventory.py", "wheel_mirror": "mirror"}
            assert "bad-setting" not in codes(self.deploy(False, cut, **run))

    @precondition(lambda self: self.bench.linked("previous"))
    @rule()
    def roll_back_on_a_full_disk(self):
        self.bench.flag(self.bench.full.name)
        assert "disk-full" not in codes(self.roll_back_once(None))
        self.bench.flag(self.bench.full.name, on=False)

    @rule(cut=CUTS)
    def roll_back(self, cut):
        self.roll_back_once(cut)

    def roll_back_once(self, cut):
        bench, before, previous = self.bench, self.generation, self.bench.linked("previous")
        self.holds.append(self.wanted)
        outcome = bench.job("rollback", cut, **self.wanted)
        assert self.generation in (before, previous)
        if outcome.ok and self.generation == before:
            assert outcome.stacks[0].note == "already rolled back"
            assert len(self.holds) > 1
        elif self.generation != before:
            assert any(stack.rolled_back for stack in bench.status(**self.wanted).stacks)
        self.failure = None
        return outcome

    @precondition(lambda self: self.generation)
    @rule(kind=st.sampled_from(list(HARM)))
    def damage(self, kind):
        self.harmed |= {self.generation} if kind == "library" else set()
        self.lost |= kind == "link"
        HARM[kind](self.bench.stack)
        self.bench.touched()
        self.failure = None if kind in ("verdict", "link") else self.failure

    @rule(cut=CUTS)
    def remove(self, cut):
        before = self.generation
        if self.bench.job("remove", cut, **self.wanted).ok:
            assert not self.bench.stack.parent.exists()
            self.holds = []
        assert self.generation in (before, None)
        self.lost &= (self.bench.stack / "generations").exists() and not self.bench.cut
        self.failure = None

    @invariant()
    def current_has_passed_and_status_tells_the_truth(self):
        self.lost &= self.generation is None
        self.harmed = {each for each in self.harmed if (each / LIBRARY).exists()}
        self.harmed = {each for each in self.harmed if (each / LIBRARY).read_text() != "whole"}
        assert not (self.bench.folder / "mismatch").exists()  # no check met another's model
        if self.generation:
            checked = (self.generation / "passed").read_text().strip()
            assert (self.generation / "files/model").read_text() == checked
        status = self.bench.status(**self.wanted)
        (stack,) = status.stacks
        assert stack.generation == (int(self.generation.name) if self.generation else None)
        assert stack.ort_version is None or str(stack.ort_version) == self.bench.release()
        if not self.generation or self.generation in self.harmed:
            assert stack.status != "staged"
            assert status.status != "ok"
        assert not self.failure or not status.ok


TestStack = Stack.TestCase
TestStack.settings = settings(
    max_examples=int(os.environ.get("ORT_GPU_TEST_HISTORIES", 10)),
    stateful_step_count=14,
    phases=[Phase.generate],  # shrinking a history would take many minutes
)


@pytest.fixture
def bench(tmp_path):
    """A stack that was upgraded from the middle release to the new one."""
    bench = Bench(tmp_path)
    with bench.patches:
        assert bench.job("deploy", version=MIDDLE).ok
        assert bench.job("deploy", version=NEW).ok
        yield bench


def test_a_rollback_that_is_cut_off_has_either_happened_or_not(bench):
    for writes in count():
        bench.job("rollback", writes, version=NEW)
        if bench.release() == MIDDLE:
            break
        assert bench.cut
        assert not bench.status(version=NEW).stacks[0].rolled_back
    assert writes > 5
    assert codes(bench.job("deploy", version=NEW), "warning")[-1] == "rolled-back"
    assert (bench.release(), bench.release("previous")) == (MIDDLE, NEW)


def test_a_hold_that_other_settings_have_ended_stays_ended(bench):
    assert bench.job("rollback", version=NEW).ok
    assert bench.job("deploy", version=MIDDLE).ok
    assert bench.job("deploy", version=NEW).ok
    assert bench.release() == NEW


def test_a_damaged_hold_still_holds(bench):
    assert bench.job("rollback", version=NEW).ok
    HARM["held"](bench.stack)
    bench.touched()
    assert bench.job("deploy", version=NEW).ok
    assert bench.release() == MIDDLE


@pytest.mark.parametrize(
    ("kinds", "refused"),
    [(["manifest"], False), (["manifest", "manifest's copy"], True), (["link"], True)],
)
def test_damage_causes_no_upgrade_and_no_deletion(bench, kinds, refused):
    assert bench.job("deploy", version=OLD).ok
    for kind in kinds:
        HARM[kind](bench.stack)
    bench.touched()
    assert codes(bench.job("deploy")) == (["broken-install"] if refused else [])
    assert bench.release() in (OLD, None)
    assert bench.job("deploy", version=OLD).ok
    assert (bench.release(), bench.release("previous")) == (OLD, NEW)


def test_a_failed_check_stops_a_switch_a_rollback_and_a_verification(bench):
    bench.flag("bad-check")
    for job in ("deploy", "rollback", "verify"):
        assert set(codes(bench.job(job, version=OLD))) == {"check-failed"}
        assert bench.release() == NEW
    assert set(codes(bench.status(version=OLD))) == {"check-failed"}


def test_a_failed_hook_is_in_the_status_until_it_is_mended(bench):
    bench.flag("bad-hook")
    assert codes(bench.job("deploy", version=OLD)) == ["hook-failed"]
    assert codes(bench.status(version=OLD)) == ["hook-failed"]
    bench.flag("bad-hook", on=False)
    assert bench.job("deploy", version=OLD).ok
    assert codes(bench.status(version=OLD)) == []


@pytest.mark.slow
def test_an_unhealthy_service_is_taken_back_even_by_the_next_run(bench):
    bench.flag(ill(OLD))
    for writes in count(18):
        bench.job("deploy", writes, version=OLD, keep=1)
        if bench.release() == OLD:
            break
    assert bench.cut
    assert "unfinished" in codes(bench.status(version=OLD), "warning")
    assert codes(bench.job("deploy", version=OLD, keep=1)) == ["unhealthy"]
    assert (bench.release(), codes(bench.status(version=OLD))[0]) == (NEW, "unhealthy")
    assert codes(bench.job("deploy", version=OLD)) == ["rolled-back"]


def test_a_repeated_rollback_runs_the_hook_that_failed(bench):
    bench.flag("bad-hook")
    assert codes(bench.job("rollback", version=NEW)) == ["hook-failed"]
    assert bench.job("rollback", version=NEW, on_switch=f"touch {bench.folder}/ran").ok
    assert (bench.folder / "ran").exists()


def test_a_rollback_that_did_not_pass_is_in_the_status(bench):
    (bench.stack / "previous" / LIBRARY).write_text("harmed")
    expected = ["library-corrupt", "library-missing"]
    assert codes(bench.job("rollback")) == codes(bench.status()) == expected


def test_a_hold_outlasts_the_link_and_the_previous_manifest(bench):
    assert bench.job("rollback", version=NEW).ok
    (bench.stack / "previous/manifest.json").write_text("{")
    bench.touched()
    assert bench.status().host.prefix.stack("default").previous_hashes
    HARM["link"](bench.stack)
    bench.touched()
    assert codes(bench.job("deploy", version=NEW)) == ["broken-install"]


@pytest.mark.parametrize("before", ["a file was touched", "a switch was cut off"])
def test_an_unhealthy_service_goes_back_to_the_generation_that_served(bench, before):
    bench.flag(ill(OLD))
    if before == "a file was touched":
        os.utime(bench.stack / "current" / LIBRARY, (1, 1))
        bench.touched()
    else:
        next(n for n in count(18) if bench.job("deploy", n, version=OLD) and bench.release() == OLD)
    outcome = bench.job("deploy", version=OLD, system_site_packages=True)
    assert (codes(outcome), bench.release()) == (["unhealthy"], NEW)
    assert str(outcome.stacks[0].spec.wheel.build.version) == NEW


def test_a_generation_that_cannot_be_deleted_is_no_change(bench, monkeypatch):
    def refuse(path, ignore_errors=False, remove=shutil.rmtree):
        if not ignore_errors:
            raise PermissionError(13, "Permission denied", path)
        remove(path)

    monkeypatch.setattr(shutil, "rmtree", refuse)
    assert bench.job("deploy", version=OLD).ok
    again = bench.job("deploy", version=OLD)
    assert "permission-denied" in codes(again, "warning")
    assert not again.stacks[0].changed


def test_a_check_from_a_keyword_is_not_overruled_by_commands_that_lack_it(bench):
    own = Origin("mine.py", (("ort_check", "digest"),))
    assert bench.job("deploy", origin=own).ok
    assert bench.status(check=None).stacks[0].status == "staged"
    bench.flag("bad-check")
    assert codes(bench.job("deploy", origin=own)) == ["check-failed"]
    assert codes(bench.job("verify", check=None)) == ["check-failed"]
    assert "check-failed" in codes(bench.status(check=None))


def test_a_rollback_holds_against_a_deploy_file_whose_hook_failed(bench):
    own = Origin("mine.py", (("ort_version", "digest"),))
    bench.flag("bad-hook")
    assert codes(bench.job("deploy", version=OLD, origin=own)) == ["hook-failed"]
    assert codes(bench.status()) == ["hook-failed"]
    bench.flag("bad-hook", on=False)
    assert bench.job("rollback").ok
    assert bench.job("deploy", version=OLD, origin=own).ok
    assert bench.release() == NEW


def test_a_failed_stack_that_was_given_up_only_warns_until_it_is_removed(bench):
    bench.flag("bad-check")
    assert not bench.job("deploy", stacks={"typo": {}}).ok
    assert (codes(bench.status()), codes(bench.status(), "warning")[-1]) == ([], "check-failed")
    assert bench.job("remove", stack="typo").ok
    assert "check-failed" not in codes(bench.status(), "warning")


def test_a_failed_first_deploy_is_shown_and_can_be_removed(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        bench.flag("bad-check")
        assert codes(bench.job("deploy")) == ["check-failed"]
        assert "check-failed" in codes(bench.status())
        assert bench.job("remove").stacks[0].status == "removed"
    assert not bench.stack.parent.exists()


def test_a_partial_removal_is_reported(bench, monkeypatch):
    def refuse(path):
        raise PermissionError(13, "Permission denied", path)

    with monkeypatch.context() as patched:
        patched.setattr(shutil, "rmtree", refuse)
        assert "only partly removed" in bench.job("remove").findings[0].message
    assert "permission-denied" in codes(bench.status())
    assert bench.job("remove").ok
    assert not bench.stack.parent.exists()


def test_a_copied_prefix_fails_until_it_is_made_again(bench, tmp_path):
    shutil.copytree(bench.stack.parent, tmp_path / "copy", symlinks=True)
    bench.stack = tmp_path / "copy/default"
    bench.touched()
    assert "copied or moved" in bench.status().stacks[0].drift[0]
    assert codes(bench.job("verify")) == codes(bench.job("rollback")) == ["broken-install"]
    assert bench.job("deploy").ok
    assert str(tmp_path / "copy") in (bench.stack / "current/bin/python").read_text()
    assert bench.release() == NEW
