from ethotag.host import load_study
from ethotag.models import Recipe, load_dataset


def read_dataset(source, **options):
    return load_dataset(load_study(source), Recipe(**options))
