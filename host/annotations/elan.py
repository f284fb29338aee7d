"""Reads ELAN annotation documents (.eaf)."""

import io
from collections import Counter
from contextlib import suppress
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.collector import EventCollector, resolve_name, to_name_list
from ethotag.host.annotations.events import Event
from ethotag.host.parsing.names import format_list, normalize_name

_ROOT = "ANNOTATION_DOCUMENT"
_MAX_DEPTH = 32  # of XML elements, and of tiers that depend on tiers

_Interval = tuple[float, float]


def is_document(head: str) -> bool:
    return head.lstrip().startswith("<") and f"<{_ROOT}" in head


def read_document(text: str, collector: EventCollector) -> None:
    root, settings = _parse_xml(text), collector.settings
    origin_s = _read_header(root, collector)
    tiers = {tier.get("TIER_ID", ""): tier for tier in root.iterfind("TIER")}
    names = list(dict.fromkeys(resolve_name("tier", name, tiers) for name in to_name_list(settings.tiers)))
    if not names:
        names = [name for name, tier in tiers.items() if not tier.get("PARENT_REF")]
        dependent_tiers = [name for name, tier in tiers.items() if tier.get("PARENT_REF") and len(tier)]
        if dependent_tiers:
            collector.add_note(
                f"Dependent tiers are read only if named under tiers: {format_list(dependent_tiers)}."
            )
    intervals_s = _resolve_intervals_s(root)
    for name in names:
        subject = name.strip() if settings.animal_from == "tier" else _find_participant(name, tiers)
        for annotation in tiers[name].iterfind("ANNOTATION/*"):
            annotation_id = annotation.get("ANNOTATION_ID", "")
            label = name if settings.label_from == "tier" else annotation.findtext("ANNOTATION_VALUE", "")
            interval_s = intervals_s.get(annotation_id)
            if interval_s:
                start_s, end_s = (time_s + origin_s for time_s in interval_s)
                collector.add_event(
                    Event(start_s, end_s, normalize_name(label), subject or None), annotation_id
                )
            else:
                collector.skip_event("not aligned in time", annotation_id)


def _parse_xml(text: str) -> Element:
    depth, root = 0, Element("")
    try:
        for event, root in iterparse(io.StringIO(text.lstrip()), ("start", "end"), forbid_dtd=True):  # noqa: B007
            depth += 1 if event == "start" else -1
            if depth > _MAX_DEPTH:
                raise EthotagError(
                    f"not an ELAN document: it is nested more than {_MAX_DEPTH} deep",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
    except DefusedXmlException:
        raise EthotagError(
            "not an ELAN document: it declares a DTD or entities", code=ErrorCode.UNSUPPORTED_FORMAT
        ) from None
    except (ParseError, ValueError) as error:
        raise EthotagError(
            f"the XML is damaged: {error}", "Use ELAN's backup copy (.001)", code=ErrorCode.CORRUPT_DATA
        ) from None
    if root.tag != _ROOT:
        raise EthotagError(
            f"not an ELAN document: it does not start with <{_ROOT}>", code=ErrorCode.UNSUPPORTED_FORMAT
        )
    return root


def _read_header(root: Element, collector: EventCollector) -> float:
    """Record the media files, and return the first one's TIME_ORIGIN, which ELAN adds to every time."""
    for header in root.iterfind("HEADER"):
        units = header.get("TIME_UNITS", "milliseconds")
        if units != "milliseconds":
            raise EthotagError(
                f"its times are in {units[:40]!r}, not milliseconds",
                "Save it again from ELAN",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )
    media = root.findall("HEADER/MEDIA_DESCRIPTOR")
    collector.add_observation(None, (unquote(descriptor.get("MEDIA_URL", "")) for descriptor in media))
    origin_s = _parse_milliseconds_s(media[0].get("TIME_ORIGIN", "0")) if media else 0
    if origin_s is None:
        raise EthotagError(
            "the media offset (TIME_ORIGIN) is not a number",
            "Synchronise it again in ELAN",
            code=ErrorCode.INVALID_VALUE,
        )
    if origin_s:
        collector.add_note(
            f"The media offset of {origin_s:g} s was added, so times count from the video's start."
        )
    return origin_s


def _parse_milliseconds_s(milliseconds: str) -> float | None:
    with suppress(ValueError, OverflowError):
        return int(milliseconds) / 1000
    return None


def _resolve_intervals_s(root: Element) -> dict[str, _Interval]:
    """Return the interval of each annotation whose times are stored. ELAN only interpolates the others."""
    slots = root.iterfind("TIME_ORDER/TIME_SLOT")
    times_s = {slot.get("TIME_SLOT_ID"): _parse_milliseconds_s(slot.get("TIME_VALUE", "")) for slot in slots}
    intervals_s: dict[str, _Interval] = {}
    parents: dict[str, str] = {}
    for tier in root.iterfind("TIER"):
        for aligned in tier.iterfind("ANNOTATION/ALIGNABLE_ANNOTATION"):
            start_s, end_s = (times_s.get(aligned.get(f"TIME_SLOT_REF{end}", "")) for end in (1, 2))
            if start_s is not None and end_s is not None:
                intervals_s[aligned.get("ANNOTATION_ID", "")] = start_s, end_s
        references = tier.iterfind("ANNOTATION/REF_ANNOTATION")
        tier_parents = {
            child.get("ANNOTATION_ID", ""): child.get("ANNOTATION_REF", "") for child in references
        }
        # Several children share their parent's time in unknown proportions.
        child_counts = Counter(tier_parents.values())
        parents |= {child: parent for child, parent in tier_parents.items() if child_counts[parent] == 1}
    for _ in range(_MAX_DEPTH):
        intervals_s |= {
            child: intervals_s[parent] for child, parent in parents.items() if parent in intervals_s
        }
        parents = {child: parent for child, parent in parents.items() if child not in intervals_s}
    return intervals_s


def _find_participant(name: str, tiers: dict[str, Element]) -> str:
    """Return the participant of the tier `name`, or of its nearest ancestor that has one."""
    for _ in range(_MAX_DEPTH):
        if name not in tiers:
            break
        participant = tiers[name].get("PARTICIPANT", "").strip()
        if participant:
            return participant
        name = tiers[name].get("PARENT_REF", "")
    return ""
