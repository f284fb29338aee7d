"""Finds and subtracts the stored answers that an import overlaps."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import numpy as np
from msgspec.structs import replace

from ethotag.host.study.answer_records import (
    Answer,
)
from ethotag.models.labelling.label_state import LabelState


class AnswerIntervalIndex:
    """Finds the current answers that overlap an interval, whatever their window length."""

    def __init__(self, state: LabelState) -> None:
        self._state = state
        groups: defaultdict[object, list[Answer]] = defaultdict(list)
        for answer in sorted(state.log.answers.values(), key=lambda answer: answer.start_s):
            groups[self._get_group_key(answer)].append(answer)
        self._groups = {
            key: (answers, np.maximum.accumulate([answer.end_s for answer in answers]))
            for key, answers in groups.items()
        }

    def find_overlapping_answers(self, interval: Answer) -> list[Answer]:
        answers, max_ends_s = self._groups.get(self._get_group_key(interval), ([], np.empty(0)))
        tolerance_s, matches = 0.01 * interval.window_s, []
        for index in range(max_ends_s.searchsorted(interval.start_s + tolerance_s), len(answers)):
            if answers[index].start_s > interval.end_s - tolerance_s:
                break
            if answers[index].end_s > interval.start_s + tolerance_s:
                matches.append(answers[index])
        return matches

    def subtract_answers(self, new_answers: Iterable[Answer]) -> tuple[list[str], list[Answer]]:
        """Return the ids of the answers that `new_answers` overlap, and their remaining whole windows."""
        cuts: defaultdict[Answer, list[tuple[float, float]]] = defaultdict(list)
        for new_answer in new_answers:
            for answer in self.find_overlapping_answers(new_answer):
                cuts[answer].append((new_answer.start_s, new_answer.end_s))
        remainders = []
        for answer, intervals_s in cuts.items():
            edges_s = [answer.start_s, *chain.from_iterable(sorted(intervals_s)), answer.end_s]
            for start_s, end_s in zip(edges_s[::2], edges_s[1::2], strict=True):
                if end_s - start_s > 0.9 * answer.window_s:
                    video_s = None if answer.video_s is None else answer.video_s + start_s - answer.start_s
                    remainders.append(replace(answer, start_s=start_s, end_s=end_s, video_s=video_s))
        return [answer.id for answer in cuts], remainders

    def _get_group_key(self, answer: Answer) -> object:
        return tuple(self._state.find_tracks(answer)) or (answer.log, answer.animal), answer.epoch
