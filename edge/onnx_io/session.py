"""The project's one configuration of onnxruntime."""

from typing import Any

from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError

_LOG_LEVEL_FATAL = 4
# onnxruntime reports a failed allocation only in the text of a generic exception.
_OUT_OF_MEMORY_MARKERS = ("bad_alloc", "allocate memory")


class OnnxSession:
    """Runs a model on the calling thread. Calls are thread-safe."""

    def __init__(self, content: bytes) -> None:
        import onnxruntime  # Deferred: bulk inference with small trees does not need it.

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_LEVEL_FATAL
        # Run the graph as it was validated. Optimisation would also take longer than it saves.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = False  # The arena would never release the largest batch's memory.
        onnxruntime.disable_telemetry_events()  # Windows' TraceLogging ignores ORT_DISABLE_TELEMETRY
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions have no common base class.
            raise _convert_error("load", error) from error
        # The wrapper would keep `content` for good, only to reload it with another execution provider.
        self._session._model_bytes = None
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]

    def __call__(self, *tensors: NDArray[Any]) -> list[NDArray[Any]]:
        """Return all outputs, given the required inputs in order."""
        return self.run_named(dict(zip(self._input_names, tensors, strict=True)))

    def run_named(
        self, inputs: dict[str, NDArray[Any]], output_names: list[str] | None = None
    ) -> list[NDArray[Any]]:
        """Return the outputs `output_names` (default: all), given required and optional inputs by name."""
        try:
            return list(self._session.run(output_names, inputs))
        except Exception as error:
            raise _convert_error("run", error) from error


def _convert_error(action: str, error: Exception) -> EthotagError:
    import onnxruntime

    cause = f"onnxruntime {onnxruntime.__version__} cannot {action} the model: {str(error)[:300]}"
    if isinstance(error, MemoryError) or any(marker in str(error) for marker in _OUT_OF_MEMORY_MARKERS):
        return EthotagError(cause, "Choose a smaller classifier", code=ErrorCode.OUT_OF_MEMORY)
    return EthotagError(
        cause, "Upgrade onnxruntime, or train the model again", code=ErrorCode.INFERENCE_FAILED
    )
