import numpy as np
import pytest
from numpy.lib.recfunctions import structured_to_unstructured

from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host import open_recording
from ethotag.host.report.inputs.recording_summary import summarise_recording


def to_plain_array(array):
    return structured_to_unstructured(array, float) if array.dtype.names else array


def test_summarise_recording_any_chunk_size_gives_same_arrays(validated_model, tmp_path):
    recording = open_recording(write_synthetic_log(tmp_path / "cow.cwa", days=0.3, rate_hz=25))
    whole = summarise_recording(validated_model.content, recording)[0]
    assert len(whole.vedba) == pytest.approx(0.3 * 1440, abs=10)
    for recording.block_sectors in (3, 701):
        for name, table in summarise_recording(validated_model.content, recording)[0].get_arrays().items():
            actual, expected = to_plain_array(table), to_plain_array(getattr(whole, name))
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6, err_msg=name)
