"""Streaming inference: chunks in, and one result for each window as soon as it is complete."""

from collections.abc import Callable
from dataclasses import dataclass

from ethotag.edge.inference.model import Model
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.signals.axes import IDENTITY_AXES
from ethotag.edge.signals.samples import Chunk
from ethotag.edge.signals.windowing import Windower, Windows


@dataclass(frozen=True)
class Result:
    """The classification of one window.

    Attributes:
        start_s: The time of the window's first sample.
        end_s: The end of the window, exclusive.
        label: The predicted class, or ``unknown``.
        confidence: The probability of `label`, from 0 to 1. It is 0 for ``unknown``.
        scores: The raw score of each class, in the order of `Model.classes`.
        novelty: The window's distance from the training data; above 1, the label is ``unknown``. It is None
            if the model has no novelty detector.
    """

    start_s: float
    end_s: float
    label: str
    confidence: float
    scores: tuple[float, ...]
    novelty: float | None = None


class Runtime:
    """Classifies one sensor's stream by running the whole ONNX graph on one window at a time.

    Chunks are mapped by the axes that the model was trained through, unless they were read with ``axes``.

    Args:
        model: The model, which runtimes may share. Its self-test runs now, unless it has already passed.
        on_windows: Called with each batch of windows before it is classified.

    Attributes:
        classifier: The classifier, which holds the state of the decoder and of the detachment rule.

    Raises:
        EthotagError: The model cannot be loaded or fails its self-test.
    """

    def __init__(self, model: Model, *, on_windows: Callable[[Windows], None] | None = None) -> None:
        self.model = model
        self._on_windows = on_windows
        self._default_axes = model.metadata.default_axes
        self.classifier = SequenceClassifier(model, use_full_graph=True)
        self._windower = Windower(model.spec)

    @property
    def coverage(self) -> float:
        """The fraction of the recorded time so far that was classified."""
        return self._windower.tally.coverage

    def push(self, chunk: Chunk) -> list[Result]:
        """Process the next samples.

        Args:
            chunk: The samples that follow those already pushed.

        Returns:
            A result for each window that `chunk` completes.

        Raises:
            EthotagError: The chunk lacks one of the model's channels, or its rate is too low.
        """
        return self._classify_batches(self.extract_windows(chunk))

    def extract_windows(self, chunk: Chunk) -> list[Windows]:
        """Run only the first step of `push`. Pass the windows to `classifier` before the next `push`.

        Args:
            chunk: The samples that follow those already pushed.

        Returns:
            Batches of the windows that `chunk` completes.

        Raises:
            EthotagError: The chunk lacks one of the model's channels, or its rate is too low.
        """
        if self._default_axes != IDENTITY_AXES and not chunk.signal.is_remapped:
            chunk = self._default_axes.remap_chunk(chunk)
        return self._windower.push(chunk)

    def finish(self) -> list[Result]:
        """Flush the stream when it ends or is interrupted.

        Returns:
            The results of the windows that were waiting for the resampler's look-ahead.
        """
        return self._classify_batches(self._windower.finish())

    def _classify_batches(self, batches: list[Windows]) -> list[Result]:
        if self._on_windows:
            for batch in batches:
                self._on_windows(batch)
        return [
            self._classify_window(batch[index : index + 1])
            for batch in batches
            for index in range(len(batch))
        ]

    def _classify_window(self, window: Windows) -> Result:
        classified = self.classifier.push(window)
        return Result(
            start_s=float(classified.start_s[0]),
            end_s=float(classified.end_s[0]),
            label=self.classifier.label_names[classified.labels[0]],
            confidence=float(classified.confidence[0]),
            scores=tuple(classified.scores[0].tolist()),
            novelty=None if classified.novelty is None else float(classified.novelty[0]),
        )
