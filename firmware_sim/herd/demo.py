"""Creates the data set of ``ethotag demo``."""

from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim.herd.pasture import InjectedFault, make_pasture
from ethotag.firmware_sim.herd.study import make_herd
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.paths import check_replaceable

PASTURE_DIRECTORY_NAME = "pasture"
_FAULTS = (
    InjectedFault("gap", 1, 9, 12.5),
    InjectedFault("fallen off", 3, 38.3, 48),
    InjectedFault("low battery", 4, 41, 48),
)
_DEFAULT_DIRECTORY_NAME = "ethotag-demo"
_OUTPUT_NAMES = (
    "study.toml",
    "labels.csv",
    "logs",
    "model.onnx",
    "predictions.csv",
    "report",
    PASTURE_DIRECTORY_NAME,
)


def demo_herd(folder: Path | None = None) -> Path:
    """Create the demo data set: a labelled synthetic herd, and an unlabelled one in a subdirectory.

    Args:
        folder: The output directory, which is reused if it already holds exactly this data set. By default
            the first usable name of ``ethotag-demo``, ``ethotag-demo-2`` and so on.

    Returns:
        The path of the labelled herd's study file.

    Raises:
        EthotagError: The demo would overwrite another file in `folder`.
    """
    directory = _find_default_directory() if folder is None else folder
    if _contains_demo_dataset(directory):
        return directory / "study.toml"
    for name in _OUTPUT_NAMES:
        if (directory / name).exists():
            cause = f"the demo would replace {name}"
            raise EthotagError(cause, "Give a new directory", directory, code=ErrorCode.OUTPUT_EXISTS)
    directory.mkdir(parents=True, exist_ok=True)
    # Staging means that an interrupt leaves no partial data set to block the next run.
    with TemporaryDirectory(dir=directory, prefix=".") as staging_directory:
        _write_demo_dataset(Path(staging_directory))
        for path in Path(staging_directory).iterdir():
            path.rename(directory / path.name)
    return directory / "study.toml"


def _find_default_directory() -> Path:
    numbered_names = (f"{_DEFAULT_DIRECTORY_NAME}-{number}" for number in count(2))
    candidates = map(Path, chain([_DEFAULT_DIRECTORY_NAME], numbered_names))
    return next(path for path in candidates if _is_usable(path))


def _is_usable(directory: Path) -> bool:
    return _is_absent_or_empty(directory) or (
        _can_replace_results(directory) and _contains_demo_dataset(directory)
    )


def _can_replace_results(directory: Path) -> bool:
    """Return False if the demo's results were edited, or written by another account or release."""
    try:
        check_replaceable(directory / "predictions.csv", kind="predictions")
        ResultDirectory(directory / "report", "report", ["report.html"])
    except EthotagError:
        return False
    return True


def _write_demo_dataset(directory: Path) -> None:
    make_herd(directory)
    make_pasture(directory / PASTURE_DIRECTORY_NAME, faults=_FAULTS)


def _is_absent_or_empty(directory: Path) -> bool:
    return not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))


def _contains_demo_dataset(directory: Path) -> bool:
    """Compare `directory` byte for byte with a newly generated data set."""
    if not (directory / "study.toml").is_file():
        return False
    with TemporaryDirectory() as reference_directory:
        _write_demo_dataset(Path(reference_directory))
        for reference in filter(Path.is_file, Path(reference_directory).rglob("*")):
            path = directory / reference.relative_to(reference_directory)
            if not path.is_file() or path.read_bytes() != reference.read_bytes():
                return False
    return True
