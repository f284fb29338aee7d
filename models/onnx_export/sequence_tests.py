"""Generates the part of a model's self-test that covers postprocessing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.model_format.metadata import SequenceTest
from ethotag.edge.postprocessing import detachment
from ethotag.edge.postprocessing.postprocessor import Postprocessor, State
from ethotag.edge.signals.samples import Ints


def generate_sequence_tests(
    postprocessor: Postprocessor, values: Ints, scores: NDArray[Any]
) -> tuple[SequenceTest, ...]:
    """Return tests over the self-test's windows, given their features and scores. The last must be static."""

    def create_test(state: State, indices: list[int], gap_index: int = -1) -> SequenceTest:
        starts_sequence = np.arange(len(indices)) == gap_index
        final = postprocessor.predict_sequence(values[indices], scores[indices], starts_sequence, state)
        return SequenceTest(
            state=state.tolist(),
            window_indices=indices,
            starts_sequence=starts_sequence.tolist(),
            labels=final.labels.tolist(),
            novelty_distances=None if final.novelty_distances is None else final.novelty_distances.tolist(),
            next_state=final.next_state.tolist(),
        )

    all_indices, static_index = list(range(len(values))), len(values) - 1
    tests = [create_test(postprocessor.create_state(), [*all_indices, 0, 0, 1, 0], len(values) + 1)]
    rule = postprocessor.parameters.detachment
    if rule:
        # The static window brings the counter to the timeout, which then overrides the next window's label.
        state = postprocessor.create_state()
        rule_state = state[postprocessor.detachment_slice]
        static_means = values[static_index, postprocessor.get_columns(rule.feature_names[1:])]
        rule_state[: detachment.COUNTER_INDEX] = static_means
        rule_state[detachment.COUNTER_INDEX] = rule.timeout_count - 1
        tests.append(create_test(state, [static_index, 0]))
    return tuple(tests)
