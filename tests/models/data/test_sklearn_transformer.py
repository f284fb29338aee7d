import pickle
import re

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from ethotag.edge.errors import EthotagError
from ethotag.models.data.sklearn_transformer import WindowFeatures

LABELS = np.arange(40) % 2
WINDOWS_G = np.random.default_rng(0).normal(size=(40, 25, 3)) * (0.05 + LABELS[:, None, None] / 2)


def test_transform_accepts_g_or_counts_and_returns_physical_values():
    transformer = WindowFeatures("cattle", rate_hz=25).fit(WINDOWS_G)
    values = transformer.transform(WINDOWS_G)
    column = list(transformer.get_feature_names_out()).index("sd_y")
    assert values[:, column] == pytest.approx(WINDOWS_G[:, :, 1].std(axis=1, ddof=1), abs=1e-3)
    assert (transformer.transform(np.rint(WINDOWS_G * 2048).astype(np.int16)) == values).all()
    assert (pickle.loads(pickle.dumps(transformer)).transform(WINDOWS_G) == values).all()


def test_grid_search_can_select_feature_set():
    pipeline = make_pipeline(WindowFeatures(rate_hz=25), GaussianNB())
    search = GridSearchCV(pipeline, {"windowfeatures__features": ["cattle", "hen"]}, cv=2).fit(
        WINDOWS_G, LABELS
    )
    assert search.cv_results_["mean_test_score"].min() > 0.9


@pytest.mark.parametrize(
    ("windows", "expected_value"),
    [
        (WINDOWS_G[:, :, 0], "[40, 25]"),
        (WINDOWS_G.astype(np.int64), "int16"),
        (WINDOWS_G * np.nan, "not finite"),
    ],
)
def test_fit_transform_with_invalid_windows_raises(windows, expected_value):
    with pytest.raises(EthotagError, match=re.escape(expected_value)):
        WindowFeatures("cattle", rate_hz=25).fit_transform(windows)
