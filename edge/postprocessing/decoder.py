"""The temporal decoder: a causal Viterbi recurrence with one switch penalty and a bounded history.

A window's decoded scores result from running ``decoded = scores + maximum(decoded - max(decoded), -penalty)``
from zero over the last `history_windows` windows of its sequence. The second term is the *carry*. Row i of
the decoder's state is the carry of the recurrence that has run for i + 1 windows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.model_format.postprocessing import Decoder


def decode_scores(
    decoder: Decoder,
    scores: NDArray[Any],
    starts_sequence: NDArray[np.bool_],
    carries: NDArray[np.int32] | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Decode consecutive windows.

    Args:
        decoder: The parameters.
        scores: Integer ``[N, classes]``, in time order.
        starts_sequence: For each window, whether the decoder is reset before it.
        carries: The state that the previous call returned, or None at the start of a stream.

    Returns:
        The ``[N, classes]`` decoded scores, whose first argmax is the label, and the next state.
    """
    window_count, class_count = scores.shape
    if carries is None:
        carries = np.zeros((decoder.history_windows - 1, class_count), np.int32)
    # Class-major order makes the maximum over classes an elementwise operation.
    decoded = class_scores = scores.T.astype(np.int32, order="C")
    continues_sequence = (~starts_sequence).astype(np.int32)
    next_carries = np.empty_like(carries)
    window_carries = np.empty((class_count, window_count + 1), np.int32)
    for row, carry in enumerate(carries):
        window_carries[:, 0] = carry
        np.maximum(decoded - decoded.max(axis=0), -decoder.switch_penalty, out=window_carries[:, 1:])
        next_carries[row] = window_carries[:, -1]
        decoded = class_scores + window_carries[:, :-1] * continues_sequence
    return decoded.T, next_carries
