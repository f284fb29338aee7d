"""Groups recordings that are assumed to share a mounting, and pools their window samples."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.host.study.cropped_recording import CroppedRecording
from ethotag.host.study.study import Track

# A log of this length shows enough behaviours to be assessed alone.
_MIN_UNPOOLED_S = 12 * 3600


@dataclass
class TrackPool:
    tracks: list[Track]
    sample: WindowSample


class TrackPools:
    """Pools an animal's short logs that have the same placement, wear period and axes."""

    def __init__(self, spec: WindowSpec) -> None:
        self._spec = spec
        self._pools: dict[Hashable, TrackPool] = {}

    def add_track(self, track: Track, sample: WindowSample) -> TrackPool | None:
        """Return a long log's own pool at once, so that its sample need not be retained."""
        if sample.get_duration_s(self._spec) >= _MIN_UNPOOLED_S:
            return TrackPool([track], sample)
        recording = track.recording
        period_s = (recording.start_s, recording.end_s) if isinstance(recording, CroppedRecording) else None
        key = (track.animal, track.placement, track.axes, track.is_axes_stated, period_s)
        pool = self._pools.setdefault(key, TrackPool([], WindowSample.from_spec(self._spec)))
        pool.tracks.append(track)
        pool.sample.add_sample(sample)
        return None

    def __iter__(self) -> Iterator[TrackPool]:
        return iter(self._pools.values())
