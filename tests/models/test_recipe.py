from dataclasses import fields

from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.models.recipe import Recipe, TrainingKeywords


def test_training_keywords_add_exactly_the_recipe_fields():
    recipe_keywords = TrainingKeywords.__optional_keys__ - StudyKeywords.__optional_keys__
    assert recipe_keywords == {field.name for field in fields(Recipe)}
