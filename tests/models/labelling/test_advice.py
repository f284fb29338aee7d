import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from ethotag.models import Labelling
from ethotag.models.active.stopping import get_advice
from ethotag.models.labelling.review import rank_answers

from .helpers import open_study


@pytest.mark.parametrize(
    ("agreement", "answer_count", "rare_count", "expected"),
    [
        (0.95, 200, 5, True),
        (0.95, 200, 4, False),
        (0.9, 500, 5, False),
        (0.9, 1000, 5, True),
        (0.87, 3000, 5, False),
    ],
)
def test_get_advice_needs_agreement_and_every_class(agreement, answer_count, rare_count, expected):
    assert get_advice(agreement, answer_count, {"rest": 100, "dig": rare_count}).should_stop is expected


def test_page_advice_with_empty_class_says_keep_going(serve, page, make_study, herd):
    with open_study(herd, window_s=2) as labelling:
        names, annotated = labelling.ethogram.classes, labelling.table.annotated
    study = make_study()
    with open_study(study, window_s=2) as labelling:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(annotated >= 0))[:1000].tolist()
        labelling.record_answers({row: names[annotated[row]] for row in rows})
        labelling.record_answers({labelling.get_current_row(): "dig"})
        labelling.undo()
    page.goto(serve(study)[1])
    expect(page.locator("#reason")).to_contain_text("fewer than 5 labels of dig.")
    expect(page.locator("#verdict")).to_have_text("Keep going")
    page.keyboard.press("Shift+E")
    page.click("[data-name=dig] [name=remove]")
    expect(page.locator("#verdict")).to_have_text("You can stop")


def test_rank_answers_puts_flipped_seal_labels_first(data, tmp_path):
    study = shutil.copytree(data / "seals", tmp_path / "seals") / "fine.toml"
    with Labelling(study) as labelling:
        names, labels = labelling.ethogram.classes, labelling.table.annotated.copy()
    rng = np.random.default_rng(2021)
    rows = rng.permutation(np.flatnonzero(labels >= 0))[:2000]
    flipped_rows = rows[:100]
    labels[flipped_rows] = (labels[flipped_rows] + rng.integers(1, len(names), 100)) % len(names)
    with Labelling(study, fresh=True) as labelling:
        labelling.record_answers({row: names[labels[row]] for row in sorted(rows.tolist())})
        first_rows = [labelling.state.rows_by_id[key][0] for key in list(rank_answers(labelling))[:200]]
    assert np.isin(flipped_rows, first_rows).mean() >= 0.6
