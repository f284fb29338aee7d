from itertools import permutations, product

import numpy as np
import pytest

from ethotag.edge import ErrorCode
from ethotag.edge.signals.axes import IDENTITY_AXES, ROTATIONS, Axes
from ethotag.edge.signals.samples import CHANNELS, Chunk, Clock, Signal

from ...errors import expect_error

ALL_TEXTS = [
    ",".join(map(str.__add__, signs, names, strict=True))
    for names in permutations("xyz")
    for signs in product(("", "-"), repeat=3)
]


def make_matrix(text):
    return np.array([np.eye(3)["xyz".index(name[-1])] * (-1) ** (len(name) - 1) for name in text.split(",")])


def test_axes_of_every_mapping_match_matrix_algebra():
    counts = np.random.default_rng(0).integers(-32768, 32768, (50, 6)).astype(np.int16)
    counts[0] = -32768
    chunk = Chunk(Signal(CHANNELS, 25, (1 / 2048,) * 3 + (1 / 16,) * 3), counts, Clock(np.arange(50) / 25))
    for text in ALL_TEXTS:
        axes, matrix = Axes.parse(text), make_matrix(text)
        expected = np.hstack([counts[:, :3] @ matrix.T, counts[:, 3:] @ matrix.T * np.linalg.det(matrix)])
        assert str(axes) == text
        assert (axes.remap_windows(counts, CHANNELS) == expected.clip(max=32767)).all()
        assert (expected.clip(max=32767) == axes.remap_chunk(chunk).to_kernel_counts(CHANNELS)[0].T).all()
        assert (make_matrix(str(axes.compute_inverse())) == matrix.T).all()
        assert (
            make_matrix(str(axes.compose_after(Axes.parse("z,-x,y")))) == matrix @ make_matrix("z,-x,y")
        ).all()
        assert (axes in ROTATIONS) == (np.linalg.det(matrix) > 0)
    assert ROTATIONS[0] == IDENTITY_AXES


@pytest.mark.parametrize("text", ["", "x,y", "x,x,z", "x,y,z,x", "x,y,w", "--x,y,z", "auto"])
def test_parse_of_invalid_text_raises(text):
    with expect_error(ErrorCode.INVALID_VALUE, text):
        Axes.parse(text)
