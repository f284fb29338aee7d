import pytest

from ethotag.edge import load_model


@pytest.fixture(scope="session")
def model(model_path):
    """It has five labels and a hop of 2 s, as `encode_payload` expects."""
    model = load_model(model_path)
    assert (len(model.label_names), model.spec.hop_samples / model.spec.rate_hz) == (5, pytest.approx(2))
    return model
