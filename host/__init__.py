"""Getting data in and results out: logs, annotations, studies and devices."""

import lazy_loader

import ethotag.edge  # noqa: F401 (disables onnxruntime's telemetry)

# The public names are listed in __init__.pyi and load on first use, which keeps start-up short.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
