import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, Chunk, Clock, Signal
from ethotag.host.live.recorder import Recorder, get_recording_paths
from ethotag.host.logs.formats import etlog as stream_log

from ....errors import expect_error
from ..helpers import open_single_log

SIGNAL = Signal(ACCELERATION, 50.0, (1 / 256,) * 3)


def make_chunk(first, rows=10, epoch=0, gap=0, counts_type="int16"):
    numbers = first + np.arange(rows)
    counts = np.stack([numbers % 100, -(numbers % 7), 256 + 0 * numbers], 1).astype(counts_type)
    gaps = (np.array([0]), np.array([gap])) if gap else ()
    return Chunk(SIGNAL, counts, Clock(1.8e9 + numbers / 50), epoch, *gaps)


def record_chunks(path, chunks, flush_every=1):
    recorder = Recorder(path)
    recorder.add_metadata({"animal": "cow 7", "serial": "A1"})
    for index, chunk in enumerate(chunks):
        recorder.add_chunk(chunk)
        if index % flush_every == 0:
            recorder.flush()
    recorder.close()
    return path


def to_rows(chunks):
    rows = []
    for chunk in chunks:
        gaps = dict(zip(chunk.gap_rows.tolist(), chunk.gap_samples.tolist(), strict=True))
        times_s = chunk.times_s().tolist()
        rows += [(chunk.epoch, times_s[n], gaps.get(n), row) for n, row in enumerate(chunk.counts.tolist())]
    return rows


@given(
    steps=st.lists(st.tuples(st.integers(1, 40), st.integers(0, 3), st.booleans()), min_size=1, max_size=12),
    counts_type=st.sampled_from(["int16", "int32", "float64"]),
    flush_every=st.integers(1, 5),
)
def test_etlog_round_trip_is_exact(tmp_path_factory, steps, counts_type, flush_every):
    chunks, first, epoch = [], 0, 0
    for rows, gap, restarts in steps:
        chunks.append(make_chunk(first + gap, rows, epoch, gap, counts_type))
        first, epoch = first + gap + rows, epoch + restarts
    recording = open_single_log(
        record_chunks(tmp_path_factory.mktemp("log") / "a.etlog", chunks, flush_every)
    )
    read = list(recording.chunks())
    assert to_rows(read) == to_rows(chunks)
    assert len(read) == len({chunk.epoch for chunk in chunks})
    assert (recording.signal, recording.animal, recording.metadata) == (SIGNAL, "cow 7", {"serial": "A1"})
    assert recording.problems == []


def test_etlog_long_recording_has_bounded_chunks(tmp_path):
    written = make_chunk(0, 500_000)
    read = list(open_single_log(record_chunks(tmp_path / "a", [written])).chunks())
    assert 1 < len(read) < 10
    assert (Chunk.concatenate_chunks(read).counts == written.counts).all()


def test_etlog_truncation_loses_only_last_block(tmp_path):
    chunks = [make_chunk(first) for first in (0, 10, 20)]
    path = record_chunks(tmp_path / "a.etlog", chunks)
    content = path.read_bytes()
    for cut in range(1, len(stream_log.encode_chunks(chunks[-1:]))):
        path.write_bytes(content[:-cut])
        recording = open_single_log(path)
        assert to_rows(recording.chunks()) == to_rows(chunks[:2])
        assert "cut short" in recording.problems[0]


def test_etlog_corrupt_block_is_skipped_and_starts_epoch(tmp_path):
    path = record_chunks(tmp_path / "a.etlog", [make_chunk(first) for first in (0, 10, 20)])
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    recording = open_single_log(path)
    assert to_rows(recording.chunks()) == to_rows([make_chunk(0), make_chunk(20, epoch=1)])
    assert "damaged bytes" in recording.problems[0]


def test_etlog_reads_version_1_and_rejects_version_2(tmp_path):
    path = tmp_path / "a.etlog"
    content = bytes.fromhex(
        "896574686f7461672073747265616d0d0a1a0a0100e77a42535300000084f37eff010000000100000000000000693203"
        "61786179617a0000000000004940000000000000703f000000000000703f000000000000703f00000000000000000300"
        "0000000000000ad7038074d2da410300fdff0001"
    )
    path.write_bytes(content)
    assert to_rows(open_single_log(path).chunks()) == [(0, 1.8e9 + 0.06, 3, [3, -3, 256])]
    path.write_bytes(content.replace(b"\n\1\0", b"\n\2\0", 1))
    with expect_error(ErrorCode.UNSUPPORTED_VERSION, "version 2"):
        open_single_log(path)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("a.csv", b"time,ax"),
        ("a.TXT", b"time,ax"),
        ("a.tsv", b"time\tax"),
        ("a.parquet", b"PAR1"),
        ("a.bin", b"\x89"),
    ],
)
def test_recorder_extension_selects_format(tmp_path, name, head):
    chunks = [make_chunk(0, 100), make_chunk(100, 100)]
    path = record_chunks(tmp_path / name, chunks)
    assert path.read_bytes().startswith(head)
    read, written = (
        Chunk.concatenate_chunks(list(open_single_log(path).chunks())),
        Chunk.concatenate_chunks(chunks),
    )
    assert read.values() == pytest.approx(written.values(), abs=1e-9)
    assert read.times_s() == pytest.approx(written.times_s(), abs=1e-5)
    assert (tmp_path / "a.etlog").exists() == (name != "a.bin")


def test_recorder_rejects_existing_or_misnamed_output(tmp_path):
    (tmp_path / "a.etlog").write_text("mine")
    for name in ("a.etlog", "a.csv"):
        with pytest.raises(EthotagError, match=r"a\.(etlog|csv|parquet)"):
            Recorder(tmp_path / name)
    with pytest.raises(EthotagError, match=r"b\.cwa"):
        Recorder(tmp_path / "b.cwa")
    Recorder(tmp_path / "b.csv").close()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.etlog": "mine"}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_recorder_keeps_table_created_during_recording(tmp_path, name):
    recorder = Recorder(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["a.etlog"]
    (tmp_path / name).write_text("user data")
    recorder.add_chunk(make_chunk(0, 100))
    with pytest.raises(EthotagError, match=r"a\.(etlog|csv|parquet)"):
        recorder.close()
    assert (tmp_path / name).read_text() == "user data"
    assert sum(map(len, open_single_log(tmp_path / "a.etlog").chunks())) == 100


def test_get_recording_paths_gives_one_file_per_device(tmp_path):
    assert get_recording_paths(tmp_path / "x.csv", ["a"]) == [tmp_path / "x.csv"]
    assert get_recording_paths(tmp_path / "x.csv", ["a", "b"]) == [tmp_path / "x-a.csv", tmp_path / "x-b.csv"]
    assert get_recording_paths(f"{tmp_path}/new/", ["a"]) == [tmp_path / "new" / "a.etlog"]


def test_import_does_not_load_unneeded_libraries():
    for module, forbidden in (
        ("logs.formats.etlog", {"bleak", "serial"}),
        ("live.stream", {"sklearn", "pyarrow", "bleak"}),
    ):
        code = f"import sys, ethotag.host.{module}; print(*sys.modules)"
        assert not forbidden & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
