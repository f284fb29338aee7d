"""The counts and stopping advice of a labelling session."""

from collections import Counter
from typing import TypedDict

import numpy as np

from ethotag.models.active import stopping
from ethotag.models.labelling.audit import AuditProgress
from ethotag.models.labelling.label_state import LabelState


class ClassProgress(TypedDict):
    name: str
    key: str
    is_editable: bool
    answers: int
    annotated: int


class LabellingProgress(TypedDict):
    """Session counts and stopping advice. The keys are JSON keys of the page and the command."""

    classes: list[ClassProgress]
    answers: int
    skipped: int
    left: int
    last: str | None
    """The summary of the change that undo would revert."""
    undone: str | None
    """The summary of the change that redo would repeat."""
    training: bool
    agreement: float | None
    advice: str
    stop: bool
    audit: AuditProgress | None


def summarize_progress(
    state: LabelState, annotated_counts: list[int], agreement: float | None, client: str | None
) -> LabellingProgress:
    """`annotated_counts` has the number of annotated windows by class index."""
    annotated = dict(enumerate(annotated_counts))
    counts: Counter[str | None] = Counter()
    for label, count in state.label_counts.items():
        counts[state.classes.get_class_of_label(label)] += count
    classes: list[ClassProgress] = [
        {
            "name": name,
            "key": state.classes.keys[name],
            "is_editable": name not in state.classes.defined.labels,
            "answers": counts[name],
            "annotated": annotated.get(index, 0),
        }
        for index, name in enumerate(state.classes.ethogram.classes)
    ]
    answer_count = counts.total() - counts[None]
    counts_by_class = {item["name"]: item["answers"] + item["annotated"] for item in classes}
    advice = stopping.get_advice(agreement, answer_count, counts_by_class)
    last, undone = state.log.find_last_change(client), state.log.find_last_undone_change(client)
    return {
        "classes": classes,
        "answers": answer_count,
        "skipped": state.label_counts[None],
        "left": int(np.count_nonzero(state.open)),
        "last": None if last is None else state.log.changes[last].summary,
        "undone": None if undone is None else state.log.changes[undone].summary,
        "training": False,
        "agreement": agreement,
        "advice": advice.text,
        "stop": advice.should_stop,
        "audit": None,
    }
