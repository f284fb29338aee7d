"""The checks that fail a replay. Each function yields those that apply, given its limits."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics
from ethotag.firmware_sim.replaying.baseline import BaselineComparison, LabelChanges
from ethotag.firmware_sim.replaying.findings import FindingKind, ReplayFinding
from ethotag.firmware_sim.replaying.registry import (
    DEFAULT_MAX_ACCURACY_DROP,
    DEFAULT_MAX_CHANGED,
    DEFAULT_MAX_GROUP_DROP,
)
from ethotag.firmware_sim.replaying.uplink import UplinkReport

# A smaller net loss in one class or animal may be chance: five of five has a probability of 1 in 32.
_MIN_GROUP_LOSS_WINDOWS = 5


class Limits(TypedDict, total=False):
    """The arguments of `ReplayReport.failures`."""

    max_latency_ms: float | None
    min_accuracy: float | None
    max_flash_bytes: int | None
    max_ram_bytes: int | None
    max_accuracy_drop: float | None
    max_changed: float | None
    max_group_drop: float | None


class Check(NamedTuple):
    """One check of a report. `failure` is None if it passed."""

    name: str
    failure: str | None
    findings: tuple[ReplayFinding, ...] = ()


def _make_check(name: str, has_passed: bool, failure: str, findings: tuple[ReplayFinding, ...] = ()) -> Check:
    example = f", for example in {findings[0].location}" if findings else ""
    return Check(name, None if has_passed else failure + example, findings)


def _filter_findings(findings: Sequence[ReplayFinding], *kinds: FindingKind) -> tuple[ReplayFinding, ...]:
    return tuple(finding for finding in findings if finding.kind in kinds)


def check_parity(
    mismatch_count: int, window_count: int, findings: Sequence[ReplayFinding]
) -> Iterator[Check]:
    failure = f"{mismatch_count} of {window_count} windows differ between the device and the host"
    yield _make_check("parity", not mismatch_count, failure, _filter_findings(findings, "mismatch"))


def check_latency(p99_ms: float, max_latency_ms: float | None) -> Iterator[Check]:
    if max_latency_ms is not None:
        failure = f"p99 latency is {p99_ms:.3g} ms, over the limit of {max_latency_ms:g} ms"
        yield _make_check("latency", p99_ms <= max_latency_ms, failure)


def check_accuracy(accuracy: float | None, min_accuracy: float | None) -> Iterator[Check]:
    if min_accuracy is None:
        return
    if accuracy is None:
        yield Check("accuracy", "accuracy cannot be checked, because no window has a label")
    else:
        failure = f"accuracy is {accuracy:.4f}, under the limit of {min_accuracy:g}"
        yield _make_check("accuracy", accuracy >= min_accuracy, failure)


def check_changes(
    comparison: BaselineComparison | None,
    findings: Sequence[ReplayFinding],
    max_drop: float | None,
    max_changed: float | None,
) -> Iterator[Check]:
    if comparison is None:
        for name, limit in (("accuracy drop", max_drop), ("changed labels", max_changed)):
            if limit is not None:
                yield Check(name, f"the limit on {name} cannot be checked without a baseline")
        return
    if comparison.labelled_windows:
        max_drop = DEFAULT_MAX_ACCURACY_DROP if max_drop is None else max_drop
        drop = (comparison.regressions - comparison.improvements) / comparison.labelled_windows
        failure = (
            f"accuracy fell from {comparison.baseline_accuracy:.4f} to {comparison.accuracy:.4f}, "
            f"by more than the limit of {max_drop:g}"
        )
        yield _make_check(
            "accuracy drop", drop <= max_drop, failure, _filter_findings(findings, "regression")
        )
    else:
        max_changed = DEFAULT_MAX_CHANGED if max_changed is None else max_changed
        if max_drop is not None:
            yield Check("accuracy drop", "the accuracy drop cannot be checked, because no window has a label")
    if max_changed is not None:
        changed_fraction = comparison.changed_labels / comparison.compared_windows
        failure = (
            f"{comparison.changed_labels} of {comparison.compared_windows} labels changed, "
            f"a fraction of {changed_fraction:.3g} and over the limit of {max_changed:g}"
        )
        changes = _filter_findings(findings, "regression", "change")
        yield _make_check("changed labels", changed_fraction <= max_changed, failure, changes)


def _list_worse_groups(groups: Mapping[str, LabelChanges]) -> list[str]:
    return [
        name
        for name, group in groups.items()
        if group.regressions - group.improvements >= _MIN_GROUP_LOSS_WINDOWS
    ]


def check_groups(
    comparison: BaselineComparison | None, findings: Sequence[ReplayFinding], max_drop: float | None
) -> Iterator[Check]:
    """Check each annotated class and each animal, since the overall accuracy hides a small group's loss."""
    name = "group drop"
    if comparison is None or not comparison.labelled_windows:
        if max_drop is not None:
            yield Check(name, f"the {name} cannot be checked without a baseline and a labelled window")
        return
    max_drop = DEFAULT_MAX_GROUP_DROP if max_drop is None else max_drop
    # Recall alone would favour a baseline that predicts one class too often.
    classes = {
        class_name: (comparison.baseline_f1[class_name], comparison.f1[class_name])
        for class_name in _list_worse_groups(comparison.by_annotation)
    }
    animals = {
        animal: (
            comparison.by_animal[animal].baseline_accuracy or 0,
            comparison.by_animal[animal].accuracy or 0,
        )
        for animal in _list_worse_groups(comparison.by_animal)
    }
    classes, animals = (
        {key: (old, new) for key, (old, new) in scores.items() if old - new > max_drop}
        for scores in (classes, animals)
    )
    drops = [
        f"{measure} {key} fell from {old:.3f} to {new:.3f}"
        for measure, scores in (("F1 on class", classes), ("accuracy on animal", animals))
        for key, (old, new) in scores.items()
    ]
    regressions = tuple(
        finding
        for finding in _filter_findings(findings, "regression")
        if finding.expected in classes or finding.animal in animals
    )
    failure = f"{' and '.join(drops)}, by more than the group limit of {max_drop:g}"
    yield _make_check(name, not drops, failure, regressions)


def check_device(
    device: DeviceMetrics, uplink: UplinkReport | None, max_flash_bytes: int | None, max_ram_bytes: int | None
) -> Iterator[Check]:
    if uplink:
        failure = f"the decoded uplink totals of {uplink.mismatches} labels are wrong"
        yield _make_check("uplink", not uplink.mismatches, failure)
    if device:
        yield _make_check("self-test", device["self_test_passed"], "the C fails its self-test")
    for memory, used_bytes, max_bytes in (
        ("flash", device.get("flash_bytes"), max_flash_bytes),
        ("RAM", device.get("ram_bytes"), max_ram_bytes),
    ):
        if max_bytes is None:
            continue
        if used_bytes is None:
            yield Check(memory, f"{memory} cannot be checked, because it is measured only on a Cortex-M")
        else:
            failure = f"it takes {used_bytes:,} bytes of {memory}, over the limit of {max_bytes:,}"
            yield _make_check(memory, used_bytes <= max_bytes, failure)
