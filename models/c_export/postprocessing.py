"""The tables and self-test values of the C code for postprocessing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.model_format.postprocessing import NoveltyDetector
from ethotag.edge.postprocessing import detachment
from ethotag.edge.postprocessing.novelty import UP_OFFSET, UP_SHIFT_BITS
from ethotag.edge.postprocessing.postprocessor import Postprocessor
from ethotag.edge.signals.samples import Ints


def build_novelty_tables(detector: NoveltyDetector, columns: Sequence[int]) -> dict[str, Ints]:
    """Return the detector's C arrays by name. `columns` has the feature index of each input."""
    low, high = np.array(detector.input_ranges).T
    return {
        "novelty_feature": np.array(columns),
        "novelty_low": low,
        "novelty_high": high,
        "novelty_centre": np.ravel(detector.centres),
        "novelty_weight": np.ravel(detector.weights),
    }


def build_template_context(postprocessor: Postprocessor) -> dict[str, Any]:
    """Return the template variables for the stages of `postprocessor`."""
    detector, rule = postprocessor.parameters.novelty, postprocessor.parameters.detachment
    novelty_columns = postprocessor.get_columns(detector.feature_names if detector else [])
    return {
        "decoder": postprocessor.parameters.decoder,
        "novelty": detector,
        "novelty_tables": build_novelty_tables(detector, novelty_columns) if detector else {},
        "up_offset": UP_OFFSET,
        "up_shift_bits": UP_SHIFT_BITS,
        "detachment": rule,
        "static_columns": np.array(postprocessor.get_columns(rule.feature_names if rule else [])),
        "change_gain_bits": detachment.CHANGE_GAIN_BITS,
    }


def compute_self_test_outputs(postprocessor: Postprocessor, values: Ints, scores: NDArray[Any]) -> list[int]:
    """Return the words that `ethotag_self_test` adds to its CRC for windows with `values` and `scores`."""
    rule, state = postprocessor.parameters.detachment, postprocessor.create_state()
    counter_index = postprocessor.detachment_slice.start + detachment.COUNTER_INDEX
    if rule:
        state[counter_index] = rule.max_count
    words: list[int] = []
    for window_values, window_scores in zip(values, scores, strict=True):
        final = postprocessor.predict_sequence(
            window_values[None], window_scores[None], np.zeros(1, bool), state
        )
        state = final.next_state
        words += [*window_values, *window_scores, *final.labels]
        if final.novelty_distances is not None:
            words.append(final.novelty_distances[0])
        words.extend(state[postprocessor.carry_slice])
        if rule:
            words.append(state[counter_index])
            state[postprocessor.detachment_slice.start + detachment.SKIP_INDEX] = 0
    return words
