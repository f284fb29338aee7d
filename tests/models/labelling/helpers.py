from collections import Counter
from datetime import UTC, datetime

from msgspec.structs import asdict

from ethotag.host import load_study
from ethotag.host.study.answers import read_answers
from ethotag.models.data.dataset import load_dataset
from ethotag.models.labelling.session import Labelling
from ethotag.models.recipe import Recipe

VIDEO_START_S = datetime(2025, 5, 12, 10, 5, tzinfo=UTC).timestamp()


def open_study(study, **options):
    return Labelling(study, features="cattle", **options)


def record_labels(study, labels, **options):
    with open_study(study, **options) as labelling:
        for label in labels:
            labelling.record_answers({labelling.get_current_row(): label})
        return labelling.answers_path


def count_windows_by_class(study, **recipe):
    data = load_dataset(load_study(study), Recipe(**recipe))
    return Counter(data.classes[index] for index in data.labels)


def read_stored_answers(study):
    return [asdict(answer) for answer in read_answers(study.with_name("study.answers.jsonl"))]
