import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode
from ethotag.host.parsing.encoding import decode_cells, decode_text, read_text

from ...errors import expect_error

WESTERN = ["Kühe", "Naë Sünä-Leçbövî", "°/s", "é", "ruminação", "cow\u2019s", "µ", "€", "walk", "m/s²"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@given(rows=st.lists(st.tuples(st.floats(0, 1000), st.sampled_from(WESTERN)), min_size=2, max_size=40))
def test_decode_text_round_trips_each_encoding(encoding, rows):
    text = "".join(f"{number:.3f};{word}\r\n" for number, word in rows)
    assert decode_text(text.encode(encoding))[0] == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", WESTERN)
def test_decode_cells_detects_encoding(word, encoding):
    assert decode_cells([word.encode(encoding), b""]) == [word, ""]


def test_read_text_oversized_or_truncated_file_raises(tmp_path):
    path = tmp_path / "a.gz"
    path.write_bytes(gzip.compress(b"0" * 2_000_000))
    with expect_error(ErrorCode.LIMIT_EXCEEDED, "1 MB"):
        read_text(path, 1_000_000)
    path.write_bytes(path.read_bytes()[:100])
    with expect_error(ErrorCode.CORRUPT_DATA, path):
        read_text(path)


@pytest.mark.parametrize("label", ["→ pen", "żuć", "лежит"])
def test_decode_text_prefers_utf_8(label):
    text = "".join(f"{7 * row}\t{7 * row + 5}\t{label}\n" for row in range(40))
    assert decode_text(text.encode()) == (text, "utf_8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("label", ["walk", "lécher"])
def test_decode_text_utf_16_without_bom_raises(encoding, label):
    with expect_error(ErrorCode.UNSUPPORTED_FORMAT, "UTF-8"):
        decode_text(f"start,end,label\n0,5,{label}\n".encode(encoding))
