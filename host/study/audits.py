"""Reads a study's audits. Each model's audit has its own answers file, which training never reads."""

from dataclasses import replace

from ethotag.edge.inference.model import Model
from ethotag.host.parsing.names import casefold_name, is_same_name
from ethotag.host.study.answer_matching import group_answers_by_assignment
from ethotag.host.study.answer_records import Answer
from ethotag.host.study.answers import AnswerLog
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.study import Study

_MODEL_ID_LENGTH = 12


def get_audit_id(model: Model) -> str:
    return model.sha256[:_MODEL_ID_LENGTH]


def build_audit_ethogram(model: Model) -> Ethogram:
    """Return the model's classes. Each covers its own name, and the labels that it was trained on."""
    trained_labels = (model.metadata.provenance.get("ethogram") or {}).get("labels", {})

    def list_labels(class_name: str) -> tuple[str, ...]:
        labels = trained_labels.get(class_name, ())
        aliases = (label for label in labels if not any(is_same_name(label, name) for name in model.classes))
        return class_name, *aliases

    return Ethogram("audit", {name: list_labels(name) for name in model.classes})


def replace_answers(study: Study, log: AnswerLog) -> Study:
    """Return `study` with the answers of `log` instead of its own, and without its ethograms."""
    assert study.path
    # The answers of animals that are not selected are not orphans.
    animals = {casefold_name(track.animal) for track in study.tracks}
    selected = [answer for answer in log.answers.values() if casefold_name(answer.animal) in animals]
    answers = group_answers_by_assignment(selected, [track.wearer for track in study.tracks], study.path)
    tracks = [replace(track, answers=answers.get(track.wearer, ())) for track in study.tracks]
    return replace(study, tracks=tracks, ethograms={})


def list_blank_windows(log: AnswerLog) -> list[Answer]:
    """Return the unanswered windows of the exported lists that have been imported. They count as skipped."""
    blank_windows: dict[str, Answer] = {}
    for windows in log.exported_windows:
        if any(window.id in log.answers and log.answers[window.id].imported for window in windows):
            blank_windows |= {window.id: window for window in windows if window.id not in log.answers}
    return list(blank_windows.values())
