"""The resolver with a network: it reads indexes, and measures a wheel before relying on it."""

from dataclasses import dataclass, field, replace

from packaging.version import Version

from ..build import cache as builds
from ..catalog.measure.refresh import refresh, with_release
from ..catalog.store import load_catalog
from ..model.findings import Finding, FindingError, warning
from ..model.host import Host
from ..model.wheels import Catalog, Wheel
from ..settings import HostSettings, StackSettings
from ..support.once import once
from ..system.repository import carried_minors, carried_tensorrts
from .choose.model import ResolverInputs, StackPlan
from .choose.stack import resolve_stack
from .packages import wheels


@dataclass(frozen=True)
class OnlineResolver:
    """Calls the resolver for one stack on one host, and fetches what it needs to know."""

    host: Host
    shared: HostSettings
    settings: StackSettings
    fetch_wheels: bool  # False for a preview, which trusts what the tables declare about a wheel
    dead_links: dict[Wheel, Finding] = field(default_factory=dict)

    def read_indexes(self, inputs: ResolverInputs) -> ResolverInputs:
        """Add the releases that the package index offers, and NVIDIA's versions of TensorRT."""
        application = inputs.application
        release = self.settings.version.named or application.ort.named or application.gpu.named
        inputs = replace(inputs, catalog=_catalog(self.settings.index_url, release))
        if not self.fetch_wheels or not self.settings.tensorrt:
            return inputs
        spec = resolve_stack(self.host, self.settings, inputs).spec
        if spec and spec.tensorrt and spec.tensorrt.source == "existing":
            return inputs
        return inputs.with_lookups(tensorrt_versions=carried_tensorrts(self.host, self.shared))

    def resolve(self, inputs: ResolverInputs) -> StackPlan:
        """Choose a stack. If its wheel has not been measured, measure it and choose again."""
        while True:
            plan = self._choose(inputs)
            if not plan.spec or not self.fetch_wheels:
                return plan
            wheel = plan.spec.wheel
            if wheel.measured:
                if not self._is_lost_build(wheel):
                    return plan
                measured = None
            elif wheel.recipe:
                measured = builds.cached_build(self.host, plan)
                if not measured:
                    return plan  # a host will build it
            else:
                measured = self._fetch_and_measure(wheel)

            known = inputs.lookups
            if measured:
                inputs = inputs.with_lookups(inspected_wheels=(*known.inspected_wheels, measured))
            else:
                inputs = inputs.with_lookups(missing_wheels=(*known.missing_wheels, wheel))

    def dead_link_warnings(self, plan: StackPlan) -> list[Finding]:
        """Warn of each wheel that was skipped because its link is dead.

        They are raised as errors if no other wheel fits, or if the host already has one of them:
        a dead link must not downgrade a host.
        """
        manifest = plan.installed and plan.installed.manifest
        in_use = manifest and manifest.spec.wheel.origin
        would_downgrade = any(wheel.origin == in_use for wheel in self.dead_links)
        if self.dead_links and (not plan.spec or would_downgrade):
            raise FindingError(*self.dead_links.values())
        return [
            warning(
                failure.code,
                f"ORT {wheel.build.version} was passed over. {failure.message}",
                f"{failure.remedy} Then deploy with ort_upgrade=true.",
            )
            for wheel, failure in self.dead_links.items()
        ]

    def _choose(self, inputs: ResolverInputs) -> StackPlan:
        """Choose a stack. If NVIDIA's repository could matter to it, ask that and choose again.

        This is decided for each choice, since the application's packages may need another CUDA
        than the one that the host already has.
        """
        plan = resolve_stack(self.host, self.settings, inputs)
        needs_no_packages = inputs.packages.nvidia_wheels and not self.settings.build
        if not self.fetch_wheels or needs_no_packages:
            return plan
        minors, warnings = carried_minors(self.host, self.shared, plan)
        if minors is None:
            return plan
        plan = resolve_stack(self.host, self.settings, inputs.with_lookups(cuda_minors=minors))
        if plan.spec and plan.spec.cuda.source == "packages":  # the host has a toolkit that will do
            return plan
        return replace(plan, findings=(*plan.findings, *warnings))

    def _fetch_and_measure(self, wheel: Wheel) -> Wheel | None:
        """Return the wheel as its binaries describe it, or None if its file cannot be had."""
        try:
            return wheels.inspected(wheel, self.shared.wheel_mirror)
        except FindingError as refusal:
            failure = refusal.findings[0]
            # The other wheels of a feed are on the same server, and a full disk has room for none.
            if wheel.feed or failure.code not in wheels.DEAD_LINK:
                raise
            # A busy server must not leave the host on an older release for good.
            if failure.kind == "temporary":
                remedy = "Run again later, or put that file in ort_wheel_mirror."
                raise FindingError(replace(failure, remedy=remedy)) from None
            self.dead_links[wheel] = failure
            return None

    def _is_lost_build(self, wheel: Wheel) -> bool:
        """Say whether this wheel was built from source, and is on neither controller nor host."""
        on_host = wheel.build.files[0].sha256 in self.host.prefix.shipped
        return bool(wheel.recipe) and not on_host and not wheels.cached_file(wheel)


@once
def _catalog(index: str | None, release: Version | None) -> Catalog:
    """Return the catalogue of what an index offers, with a pinned release that it did not list."""
    catalog = _catalog_of_index(index) if index else load_catalog()
    if release and len(release.release) > 1:
        depth = len(release.release)
        if all(build.version.release[:depth] != release.release for build in catalog.ort):
            return with_release(catalog, release, index)
    return catalog


@once
def _catalog_of_index(index: str) -> Catalog:
    return refresh(load_catalog(), index)
