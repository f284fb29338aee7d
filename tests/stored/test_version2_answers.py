"""A synthetic version 1 answers file that was continued in version 2. Never make it again."""

import shutil
from pathlib import Path

from ethotag.host import load_study
from ethotag.models import Labelling


def test_version2_answers_keep_labels_and_keys(stored):
    shutil.copy(Path(__file__).parent / "version2/study.answers.jsonl", stored)
    answers = [answer for track in load_study(stored / "study.toml").tracks for answer in track.answers]
    assert [(answer.label, round(answer.end_s - answer.start_s)) for answer in answers] == [
        ("eating", 2),
        ("lying", 2),
        ("walk", 2),
        ("standing", 2),
        ("walk", 8),
        (None, 6),
    ]
    with Labelling(stored / "study.toml", features="cattle") as labelling:
        keys = {item["name"]: item["key"] for item in labelling.get_progress()["classes"]}
    assert keys == {"licking": "1", "eating": "2", "standing": "3", "lying": "4", "walk": "w"}


def test_version1_answers_are_not_rewritten(stored):
    path = stored / "study.answers.jsonl"
    path.write_bytes(content := path.read_bytes() + b'{"type":"undo"}\n')
    with Labelling(stored / "study.toml", features="cattle") as labelling:
        assert path.read_bytes() == content
        labelling.record_answers({labelling.get_current_row(): "walk"})
    assert path.read_bytes().startswith(content)
    answers = [answer for track in load_study(stored / "study.toml").tracks for answer in track.answers]
    assert sorted(answer.label for answer in answers) == ["eating", "walk"]
