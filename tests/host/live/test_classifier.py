from dataclasses import replace

import numpy as np
import pytest

from ethotag.edge.inference.model import load_model
from ethotag.edge.inference.runtime import Runtime
from ethotag.edge.signals.samples import Chunk, Clock
from ethotag.host.live.classifier import LiveClassifier


@pytest.mark.parametrize("rate_hz", [25, 100])
def test_estimate_samples_until_result_never_delays_a_result(source, model_path, rate_hz):
    rng, model = np.random.default_rng(0), load_model(model_path)
    joined = Chunk.concatenate_chunks(list(source.chunks()) * 4)
    gap_samples = (rng.random(len(joined)) < 0.01) * rng.integers(1, 9, len(joined))
    times_s = (np.arange(len(joined)) + gap_samples.cumsum()) / (1.02 * rate_hz)
    signal = replace(joined.signal, rate_hz=rate_hz)
    joined = Chunk(
        signal, joined.counts, Clock(times_s), 0, gap_samples.nonzero()[0], gap_samples[gap_samples > 0]
    )
    runtime, classifier, start, result_rows = Runtime(model), LiveClassifier(model), 0, []
    while start < len(joined):
        stop = min(start + classifier.estimate_samples_until_result(), len(joined))
        result_rows += [stop] * len(classifier.push(joined.slice_rows(start, stop)))
        start = stop
    assert result_rows == [
        row + 1 for row in range(len(joined)) for _ in runtime.push(joined.slice_rows(row, row + 1))
    ]
    assert len(result_rows) > 10
