"""Features in physical units, for use outside ethotag."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Unpack

from ethotag.edge.features.definition import Definition, FeatureSet
from ethotag.edge.features.registry import DEFAULT_FEATURES
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.tables import Columns, TextColumn, make_time_column, to_table, write_table
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.load import InputPaths, load_study
from ethotag.host.study.study import Study
from ethotag.host.study.windows import build_window_spec, iter_recording_windows, make_no_windows_error

if TYPE_CHECKING:
    import pyarrow as pa


class FeatureTable:
    """A table with one row per window: ``start``, then each feature in physical units.

    A study, or more than one recording, adds the columns ``animal`` and ``label``.

    Args:
        sources: A study file, or one or more logs.
        window_s: The window length.
        features: The name of a feature set, or a feature definition.
        hop_s: The interval between window starts, by default `window_s`.
        model_rate_hz: The rate to resample to. By default it is chosen from the recordings.
        channels: The channels to use. By default they are chosen from the recordings.
        **settings: Study keys, as for `load_study`.

    Attributes:
        features: The traced `FeatureSet`.

    Raises:
        EthotagError: If a source cannot be opened, or does not supply the requested channels or rate.
    """

    def __init__(
        self,
        sources: InputPaths,
        window_s: float,
        features: str | Definition = DEFAULT_FEATURES,
        *,
        hop_s: float | None = None,
        model_rate_hz: float | None = None,
        channels: Sequence[str] | None = None,
        **settings: Unpack[StudyKeywords],
    ) -> None:
        self._study: Study = load_study(sources, **settings)
        self.features = FeatureSet.trace(
            features, build_window_spec(self._study, window_s, hop_s, model_rate_hz, channels)
        )

    def read(self) -> pa.Table:
        """Compute the whole table in memory.

        Returns:
            The table.

        Raises:
            EthotagError: If no recording contains a complete window.
        """
        return to_table(self._iter_batches())

    def write(self, output: OutputPath) -> int:
        """Compute and write the table in constant memory.

        Args:
            output: The .csv or .parquet file to write.

        Returns:
            The number of windows written.

        Raises:
            EthotagError: If `output` cannot be written, or no recording contains a complete window.
        """
        return write_table(output, self._iter_batches(), self._study.files, "features")

    def _iter_batches(self) -> Iterator[Columns]:
        study, spec = self._study, self.features.spec
        has_mixed_dating = len({track.recording.dated for track in study.tracks}) > 1
        ethogram = study.ethogram() if study.path or len(study.tracks) > 1 else None
        is_empty = True
        for track in study.tracks:
            timeline = ethogram and track.timeline(ethogram)
            for windows in iter_recording_windows(track.recording, spec):
                is_empty = False
                values = zip(
                    self.features.names,
                    self.features.compute_physical_values(windows.samples).T.round(7),
                    strict=True,
                )
                columns = {
                    "start": make_time_column(windows.start_s, track.recording.dated, has_mixed_dating),
                    **dict(values),
                }
                if ethogram and timeline:
                    classes = timeline.get_window_classes(windows.start_s, windows.last_s, windows.epoch)
                    columns["animal"] = TextColumn.from_constant(track.animal, len(windows))
                    columns["label"] = TextColumn(["", *ethogram.classes], classes + 1)
                yield columns
        if is_empty:
            raise make_no_windows_error(study, spec)
