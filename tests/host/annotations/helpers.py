"""Synthetic annotation files. Expected bouts are those written here, or read from the real files' text."""

import json
from datetime import datetime

from ethotag.host.timebase.timestamps import to_seconds

TABLE = "start,end,label,animal\n0.5,90,lécher,Bärbel\n90,3723.25,eating,7\n"
TABLE_BOUTS = [(0.5, 90, "lécher", "Bärbel"), (90, 3723.25, "eating", "7")]
MAY_13_S = to_seconds(datetime(2024, 5, 13))
EAF = """<?xml version="1.0" encoding="UTF-8"?><ANNOTATION_DOCUMENT>
<HEADER TIME_UNITS="milliseconds">
<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/pen%201.mp4" TIME_ORIGIN="500"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="1000"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="4250"/>
<TIME_SLOT TIME_SLOT_ID="t3"/></TIME_ORDER>
<TIER TIER_ID="posture" PARTICIPANT="Bärbel">
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>lying</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>
<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a2" TIME_SLOT_REF1="t2" TIME_SLOT_REF2="t3">
<ANNOTATION_VALUE>standing</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER>
<TIER TIER_ID="side" PARENT_REF="posture">
<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a3" ANNOTATION_REF="a1">
<ANNOTATION_VALUE>left</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>
<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a4" ANNOTATION_REF="a4"/></ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>"""


def make_boris_project(*events, **observation):
    behaviours = {"0": {"code": "lie", "type": "State event"}, "1": {"code": "moo", "type": "Point event"}}
    observations = {"pen": {"events": events, **observation}}
    return json.dumps({"behaviors_conf": behaviours, "observations": observations})


def list_bouts(annotations):
    return [(event.start_s, event.end_s, event.label, event.subject) for event in annotations.events]


def join_problems(annotations):
    return " ".join(annotations.problems)
