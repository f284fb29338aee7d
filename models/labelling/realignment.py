"""Resolves answers that were given before their video's clock was changed."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.names import format_count
from ethotag.host.study.answer_records import Answer
from ethotag.host.study.videos import ShiftedAnswer
from ethotag.models.labelling.label_state import LabelState
from ethotag.models.labelling.windows import WindowTable


def realign_answers(
    state: LabelState, table: WindowTable, shifted: Sequence[ShiftedAnswer], realign: str, client: str | None
) -> None:
    if realign not in ("move", "keep"):
        cause = f"`realign` is {realign!r}, expected 'move' or 'keep'"
        raise EthotagError(cause, code=ErrorCode.INVALID_ARGUMENT)
    if not shifted:
        raise EthotagError("no video's clock has changed since its answers", code=ErrorCode.NO_DATA)
    answers: list[Answer] = []
    shifted_ids = dict.fromkeys(item.answer.id for item in shifted)
    if realign == "keep":
        for _, answer, video, _ in shifted:
            answers.append(
                replace(answer, video_s=round((answer.start_s - video.start_s) / video.clock_ratio, 3))
            )
        summary = f"Kept the samples of {format_count(len(shifted_ids), 'answer')}"
    elif state.audit_id:
        # The frames that were labelled belong to windows that were not drawn.
        summary = f"Removed {format_count(len(shifted_ids), 'answer')}, to ask about their windows again"
    else:
        is_taken, moved_ids = np.zeros(len(table), bool), set()
        for answer_id in state.rows_by_id.keys() - shifted_ids.keys():
            is_taken[state.rows_by_id[answer_id]] = True
        for track, answer, _, shift_s in shifted:
            # A model trains only on whole windows, so use those whose centre is in the shifted interval.
            start_s, end_s = answer.start_s + shift_s, answer.end_s + shift_s
            rows = table.find_overlapping_rows(track, answer.epoch, start_s, end_s)
            centres_s = (table.start_s[rows] + table.end_s[rows]) / 2
            rows = rows[(centres_s >= start_s) & (centres_s < end_s) & ~is_taken[rows]]
            is_taken[rows] = True
            for run in table.split_runs(rows):
                moved = state.make_answer(run, answer.label)
                answers.append(replace(moved, ethogram=answer.ethogram, imported=answer.imported))
                moved_ids.add(answer.id)
        summary = f"Moved {format_count(len(moved_ids), 'answer')} with the video"
        if len(moved_ids) < len(shifted_ids):
            summary += f", and removed {len(shifted_ids) - len(moved_ids):,} that have no free window there"
    state.save_answers([], shifted_ids, summary=summary, client=client, unchanged_answers=answers)
