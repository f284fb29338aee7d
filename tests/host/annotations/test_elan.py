import pytest

from .helpers import EAF, join_problems, list_bouts


@pytest.mark.parametrize(
    ("settings", "label", "subject"),
    [
        ({}, "lying", "Bärbel"),
        ({"tiers": "Side"}, "left", "Bärbel"),
        ({"label_from": "tier"}, "posture", "Bärbel"),
        ({"animal_from": "tier"}, "lying", "posture"),
    ],
)
def test_elan_settings_select_label_and_subject(read, settings, label, subject):
    annotations = read(EAF.encode("utf-16"), **settings)
    assert list_bouts(annotations) == [(1.5, 4.75, label, subject)]
    assert annotations.media == {None: ["pen 1.mp4"]}
    assert ("a4" if "tiers" in settings else "a2") in join_problems(annotations)
