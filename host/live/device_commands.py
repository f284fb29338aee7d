"""Single operations on a device: identify it, set its clock, and list or download its recordings."""

import time
from contextlib import closing, suppress
from os import PathLike
from typing import TypedDict

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.devices.connection import DeviceConnection
from ethotag.host.devices.driver import DeviceInfo, Driver, StoredRecording
from ethotag.host.devices.kinds import make_driver
from ethotag.host.devices.timing.chunk_builder import LiveChunkBuilder
from ethotag.host.devices.transports.factory import create_transport
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.progress import start_task
from ethotag.host.live.recorder import Recorder, get_recording_paths

_BATCH_SAMPLES = 4096


class DownloadResult(TypedDict):
    output: str
    samples: int
    lost_samples: int


async def identify_device(address: str, *, set_clock: bool = False) -> DeviceInfo:
    """Query a device's identity and state.

    Args:
        address: The device, as ``KIND:TARGET``.
        set_clock: First set the device's clock to this computer's local time.

    Returns:
        A dictionary with `address` and whatever the device reports, such as `model`, `serial`,
        `battery_percent`, and `clock_offset_s`, which is the device's time minus this computer's.

    Raises:
        EthotagError: If the device cannot be reached, or `set_clock` is set and it is measuring or does not
            support that.
    """
    driver = make_driver(address)
    async with DeviceConnection(driver, create_transport) as connection:
        if set_clock:
            await connection.run_commands(driver.set_clock())
        await connection.run_commands(driver.identify())
    return {"address": str(driver.address), **driver.device_info}


async def list_stored(address: str) -> list[StoredRecording]:
    """List the recordings in a device's memory.

    Args:
        address: The device, as ``KIND:TARGET``.

    Returns:
        A dictionary for each recording, with `number`, `start`, `rate_hz` and `most_samples`, which is an
        upper bound on its sample count.

    Raises:
        EthotagError: If the device cannot be reached, is measuring, or does not send stored recordings.
    """
    driver = make_driver(address)
    async with DeviceConnection(driver, create_transport) as connection:
        return await connection.run_commands(driver.list_stored())


async def download_stored(address: str, number: int, output: str | PathLike[str]) -> DownloadResult:
    """Download a recording to a new file. The device keeps its copy.

    Args:
        address: The device, as ``KIND:TARGET``.
        number: The recording's number in `list_stored`, from 1.
        output: A new .etlog, .csv or .parquet file, or a directory.

    Returns:
        A dictionary with the `output` path, and the counts `samples` and `lost_samples`.

    Raises:
        EthotagError: If `output` exists, the recording is missing or empty, or the transfer fails.
    """
    driver = make_driver(address)
    (path,) = get_recording_paths(output, [f"recording-{number}"])
    builder = LiveChunkBuilder(driver)
    with closing(Recorder(path)) as recorder:
        async with DeviceConnection(driver, create_transport) as connection:
            recordings = await connection.run_commands(driver.list_stored())
            if not 1 <= number <= len(recordings):
                raise driver.address.make_error(
                    ErrorCode.NOT_FOUND,
                    f"there is no recording {number}",
                    f"The device holds {len(recordings)}",
                )
            await connection.run_commands(driver.identify())
            lost_samples = await _transfer_samples(
                driver, connection, recordings[number - 1], builder, recorder
            )
    if not recorder.sample_count:
        raise driver.address.make_error(
            ErrorCode.NO_DATA, f"recording {number} has no acceleration samples", "Choose another recording"
        )
    damaged_frames = driver.damaged_frames + builder.discarded_samples
    if lost_samples or damaged_frames:
        emit_warning(
            "incomplete_download",
            f"{lost_samples} samples are missing, and {damaged_frames} frames were damaged. "
            "A second download may be complete.",
            path,
        )
    return {"output": str(path), "samples": recorder.sample_count, "lost_samples": lost_samples}


async def _transfer_samples(
    driver: Driver,
    connection: DeviceConnection,
    recording: StoredRecording,
    builder: LiveChunkBuilder,
    recorder: Recorder,
) -> int:
    """Download `recording` into `recorder`, and return the number of missing samples."""
    lost_samples = 0

    def write_ready_chunks() -> None:
        nonlocal lost_samples
        for chunk in builder.pop_chunks():
            recorder.add_chunk(chunk)
            lost_samples += int(chunk.gap_samples.sum())
            advance_progress(len(chunk))
        recorder.flush()

    def collect_samples() -> None:
        builder.add_samples(driver.pop_samples(), time.monotonic())
        if builder.ready_samples >= _BATCH_SAMPLES:
            write_ready_chunks()

    recorder.add_metadata(driver.get_recording_metadata())
    driver.pop_samples()  # Samples from before the download are not part of it.
    task_name = f"Downloading recording {recording['number']}"
    with start_task(task_name, recording["most_samples"]) as advance_progress:
        connection.on_samples = collect_samples
        try:
            await connection.run_commands(driver.download_recording(recording))
        finally:
            connection.on_samples = None
            if driver.started:
                recorder.add_metadata({"problem": "The download was interrupted, so the end is missing."})
                with suppress(EthotagError):
                    await connection.stop_device()
            driver.flush()
            collect_samples()
            builder.finish_connection(time.monotonic())
            write_ready_chunks()
    return lost_samples
