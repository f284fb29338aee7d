"""The code that runs on a device: the integer kernel, features, windowing, the model file and inference."""

import os

import lazy_loader

# onnxruntime reads this once, on import, and otherwise stores a device id and uploads usage events.
# Every subpackage imports this one, and child processes inherit the variable.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The public names are listed in __init__.pyi and load on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
