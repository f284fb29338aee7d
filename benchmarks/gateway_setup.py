"""What the gateway benchmarks share. `services` is the module of the gateway tests' helpers."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from shutil import which

from ethotag.edge.deployment.signing import make_key
from ethotag.firmware_sim import make_herd
from ethotag.host import flash, open_recording
from ethotag.models import train

sys.path.append(str(Path(__file__).parents[1] / "tests" / "host" / "gateway"))
import helpers as services


@contextmanager
def run_broker():
    """Yield a temporary directory, and a mosquitto on loopback."""
    mosquitto = which("mosquitto") or "/usr/sbin/mosquitto"
    with tempfile.TemporaryDirectory() as directory, services.Broker(mosquitto, Path(directory)) as broker:
        yield Path(directory), broker


def train_models(directory, *model_keywords):
    """Return a model of a synthetic herd for each of `model_keywords`, and one of the herd's recordings."""
    herd = make_herd(directory)
    models = [train(herd, window_s=2, validate=False, **keywords) for keywords in model_keywords]
    return models, open_recording(directory / "logs" / "cow1.cwa")


@contextmanager
def run_gateway(directory, broker, model, recording, collar_count):
    """Yield a gateway with simulated TSND151s at 25 Hz, its service process and a trusted key's path."""
    key_path = directory.with_suffix(".key")
    make_key(key_path)
    with services.simulate_collars("tsnd151", recording, collar_count, ",rate=25") as addresses:
        gateway = services.make_trusting_gateway(key_path, directory, broker.url, collars=addresses)
        flash(model, directory)
        with services.make_service_process(gateway) as service:
            yield gateway, service, key_path
