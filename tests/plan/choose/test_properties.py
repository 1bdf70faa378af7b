"""What holds for every host. The rules are restated here, apart from the resolver's own code."""

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pyinfra_ort_gpu.model.manifest import spec_from_json, spec_to_json
from pyinfra_ort_gpu.support.tags import supported_tags
from tests.plan.choose.test_installed import holding
from tests.plan.hosts import described, errors, planned

SYSTEMS = [("ubuntu", f"{year}.04") for year in range(18, 27, 2)]
SYSTEMS += [("rhel", "8.10"), ("rocky", "9.3"), ("amzn", "2"), ("amzn", "2023"), ("debian", "13")]
CAPABILITIES = "3.7 5.2 6.1 7.0 7.5 8.0 8.6 8.9 9.0 10.0 10.3 12.0 12.1".split()  # noqa: SIM905
DRIVERS = ["470.57.02", "525.60.13", "535.183.01", "570.86.10", "580.65.06", "610.57.04"]

fields = st.builds(
    lambda system, **more: {"os": system[0], "os_version": system[1], **more},
    st.sampled_from(SYSTEMS),
    arch=st.sampled_from(["x86_64", "x86_64", "x86_64", "aarch64"]),
    driver=st.sampled_from(DRIVERS),
    gpus=st.lists(st.sampled_from(CAPABILITIES), min_size=1, max_size=2),
)
pins = st.fixed_dictionaries(
    {},
    optional={
        "version": st.sampled_from(["1.16", "1.18.1", "<1.24", ">=1.20", "1.26.0"]),
        "cuda": st.sampled_from([11, 12, "12.8", 13]),
        "python": st.sampled_from(["3.9", "3.12", ">=3.11"]),
        "cuda_source": st.just("wheels"),
    },
)


def has_code(build, capability):
    number = capability.major * 10 + capability.minor
    plain = [int(target.rstrip("f")) for target in build.sass if not target.endswith("a")]
    native = f"{number}a" in build.sass or any(
        n // 10 == number // 10 and n <= number for n in plain
    )
    return "native" if native else any(t.isdigit() and int(t) <= number for t in build.ptx)


@settings(max_examples=400)
@given(fields, pins)
def test_a_plan_fits_or_says_why_not(fields, pins):
    host = described(**fields)
    plan = planned(host, **pins)
    if plan.action == "refuse":
        assert errors(plan) & {"no-wheel", "cuda-unavailable"}
        assert all(finding.message and finding.remedy for finding in plan.findings)
        return
    spec, build = plan.spec, plan.spec.wheel.build
    (file,) = build.files
    assert parse_wheel_filename(file.filename)[3] & {
        *supported_tags(spec.python.version, host.arch, host.glibc)
    }
    assert spec.cuda.version.major == build.cuda.major
    assert spec.cuda.version >= build.cuda
    assert spec.cudnn.version.major == build.cudnn_major
    assert Version(fields["driver"]).major >= {11: 450, 12: 525, 13: 580}[build.cuda.major]
    assert not (build.exec_stack and host.glibc >= Version("2.41"))
    for capability in map(Version, fields["gpus"]):
        assert has_code(build, capability) == "native" or (
            has_code(build, capability) and plan.kernels == "jit"
        )
        if capability < Version("7.5"):
            assert spec.cudnn.version < Version("9.11")
            assert build.cuda.major < 13
        if capability.major >= 10:
            assert spec.cuda.version >= Version("12.8")
    assert plan.settings.version.allows(build.version)
    assert plan.settings.cuda.allows(spec.cuda.version)
    assert plan.settings.python.allows(spec.python.version)


@settings(max_examples=200)
@given(fields, pins)
def test_what_was_planned_is_kept_after_a_trip_through_the_manifest(fields, pins):
    host = described(**fields)
    if spec := planned(host, **pins).spec:
        stored = spec_from_json(spec_to_json(spec))
        assert planned(holding(host, stored), **pins).action == "keep"


@settings(max_examples=200)
@given(fields)
def test_a_newer_driver_never_loses_a_fit(fields):
    if planned(described(**fields)).spec:
        assert planned(described(**fields | {"driver": DRIVERS[-1]})).spec
