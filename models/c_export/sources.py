"""Renders and writes the C files of a model."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, repeat
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.kernel.c_backend import emitter, syntax
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import COUNTS_PER_DPS, COUNTS_PER_G, Signal
from ethotag.edge.signals.windowing import WindowSpec, compute_max_dropout_samples
from ethotag.edge.system.arithmetic import ceil_div
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.paths import OutputPath
from ethotag.host.uplink.payload import UplinkSchema
from ethotag.models.c_export.layout import BitPackedRecords, TreeLayout
from ethotag.models.c_export.packaging import arrange_package
from ethotag.models.c_export.postprocessing import build_template_context, compute_self_test_outputs
from ethotag.models.c_export.sensor import SENSOR_FILES, SensorInput, create_sensor_signal
from ethotag.models.c_export.templating import TEMPLATE_DIRECTORY, create_environment
from ethotag.models.c_export.trees import extract_verified_trees
from ethotag.models.c_export.uplink import render_uplink_sources
from ethotag.models.registry import DEFAULT_C_PACKAGE

HEADER = "ethotag.h"
LIBRARY = ("ethotag_stream.c", "ethotag_features.c", "ethotag_trees.c")


@dataclass(frozen=True)
class _NoiseGenerator:
    """The linear congruential generator of the self-test's windows. The C code runs the same one."""

    factor: int = 1664525
    increment: int = 1013904223
    shift_step: int = 2

    def generate_windows(self, spec: WindowSpec) -> NDArray[np.int16]:
        shifts = np.arange(0, 16, self.shift_step)[:, None, None]
        shape = len(shifts), spec.window_samples, len(spec.channels)
        steps = repeat(0, int(np.prod(shape)))
        states = accumulate(steps, lambda x, _: (x * self.factor + self.increment) % 2**32, initial=0)
        noise = np.fromiter(states, np.int64)[1:].reshape(shape)
        return np.asarray((noise >> (16 + shifts)) - (32768 >> shifts), np.int16)


def _format_c_string(text: str) -> str:
    """Return a C string literal. Octal escapes neutralise quotes, non-ASCII bytes and trigraphs."""
    escaped = re.sub(rb"[^A-Za-z0-9 _.,:()+-]", lambda m: b"\\%03o" % m[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def _make_label_identifiers(classes: Sequence[str]) -> list[str]:
    """Return an identifier suffix for each class, prefixed by its index if any is empty or repeated."""
    ascii_names = [unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode() for name in classes]
    names = ["_".join(re.findall("[A-Z0-9]+", name.upper()))[:40] for name in ascii_names]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"{index}_{name}".rstrip("_") for index, name in enumerate(names)]


def _format_field_reads(records: BitPackedRecords, pointer: str) -> list[str]:
    """Return a C expression for each field. Compilers merge the byte loads where the processor allows."""
    expressions = []
    for first_bit, bits in records.fields:
        first_byte, shift = divmod(first_bit, 8)
        terms = [f"(uint32_t){pointer}[{first_byte}]"]
        for offset in range(1, ceil_div(shift + bits, 8)):
            terms.append(f"(uint32_t){pointer}[{first_byte + offset}] << {8 * offset}")
        shift_and_mask = f" >> {shift}" if shift else ""
        if (shift + bits) % 8:
            shift_and_mask += f" & 0x{(1 << bits) - 1:X}"
        word = " | ".join(terms)
        if shift_and_mask and len(terms) > 1:
            word = f"({word})"
        expressions.append(word + shift_and_mask)
    return expressions


def render_c_sources(model: Model, axes: Axes | None = None, signal: Signal | None = None) -> dict[str, str]:
    """Return the text of each exported file, by file name.

    `axes` replaces the model's default mapping. `signal` describes a sensor, and adds `SENSOR_FILES`.
    """
    axes = axes or model.metadata.default_axes
    trees, features, spec, noise = (
        extract_verified_trees(model),
        model.features.saturate_values(),
        model.spec,
        _NoiseGenerator(),
    )
    test_windows = axes.remap_windows(noise.generate_windows(spec), spec.channels)
    layout, values = TreeLayout(trees), features.compute(test_windows)
    nodes, scores = layout.pack_nodes(), trees.compute_scores(values)
    nodes_crc = zlib.crc32(nodes.tobytes())
    context = build_template_context(model.postprocessor)
    checked_words = [
        *context["novelty_tables"].values(),
        compute_self_test_outputs(model.postprocessor, values, scores),
    ]
    has_postprocessing = model.metadata.postprocessing is not None
    context |= {
        "has_postprocessing": has_postprocessing,
        "label_count_macro": "ETHOTAG_LABELS" if has_postprocessing else "ETHOTAG_CLASSES",
        "model": model,
        "spec": spec,
        "axes": None if axes == IDENTITY_AXES else axes,
        "channel_sources": list(zip(*axes.map_channels(spec.channels), strict=True)),
        "labels": _make_label_identifiers(model.label_names),
        "counts_per_g": COUNTS_PER_G,
        "counts_per_dps": COUNTS_PER_DPS,
        "max_lost_samples": compute_max_dropout_samples(spec.window_samples),
        "feature_count": len(features.names),
        "features_code": emitter.emit(features.graph, "ethotag_features", spec.channels, features.names),
        "maths_header": emitter.MATHS_HEADER,
        "tree_count": len(trees.roots),
        "splits": layout.splits,
        "leaves": layout.leaves,
        "tables": layout.tables,
        "nodes": nodes,
        "format_table": syntax.format_table,
        "noise": noise,
        "classifier_crc": nodes_crc,
        "outputs_crc": zlib.crc32(np.concatenate(checked_words).astype("<i4").tobytes(), nodes_crc),
    }
    names = [HEADER, *LIBRARY]
    if signal:
        context |= SensorInput(spec, signal, axes).build_template_context()
        names += SENSOR_FILES
    uplink_sources = render_uplink_sources(UplinkSchema.from_model(model))
    context["library"] = [name for name in (*names, *uplink_sources) if name.endswith(".c")]
    templates = create_environment()
    templates.filters |= {"c_string": _format_c_string, "field_reads": _format_field_reads}
    sources = {emitter.MATHS_HEADER: emitter.read_maths_header()}
    for name in (*names, "example.c", "CMakeLists.txt"):
        if (TEMPLATE_DIRECTORY / f"{name}.jinja").is_file():
            sources[name] = templates.get_template(f"{name}.jinja").render(context)
        else:
            sources[name] = (TEMPLATE_DIRECTORY / name).read_text("utf-8")
    return sources | uplink_sources


def export_c(
    model: Model | str | PathLike[str],
    output: OutputPath,
    *,
    axes: str | Sequence[str] | None = None,
    sensor_rate_hz: float | None = None,
    counts_per_g: float | None = None,
    counts_per_dps: float | None = None,
    package: str = DEFAULT_C_PACKAGE,
) -> list[Path]:
    """Export a tree model as C99.

    Args:
        model: The model, or the path of its file.
        output: The output directory. An earlier export in it is replaced; no other file is.
        axes: The signed sensor axes that `ethotag_push` maps to x, y and z, such as ``"y,-x,z"``. By default
            those that the model was trained through.
        sensor_rate_hz: The sensor's output data rate. With its scale, it adds `ethotag_sensor_push`, which
            converts and resamples a FIFO block of raw counts.
        counts_per_g: The accelerometer's sensitivity.
        counts_per_dps: The gyroscope's sensitivity, in counts per deg/s.
        package: The layout: ``cmake``, ``arduino`` (also for PlatformIO), ``zephyr`` or ``esp-idf``.

    Returns:
        The paths of the files written.

    Raises:
        EthotagError: The model is invalid or not a tree model, the sensor's rate or scale is missing or
            unsupported, or `output` holds a file of the same name that was edited or that ethotag did not
            write.
    """
    model = load_model(model)
    signal = create_sensor_signal(model.spec, sensor_rate_hz, counts_per_g, counts_per_dps)
    sources = render_c_sources(model, None if axes is None else Axes.parse(axes), signal)
    sources = arrange_package(sources, package, model.sha256)
    with ResultDirectory(output, "export", sources).replace_files() as staging_directory:
        for name, text in sources.items():
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (staging_directory / name).write_bytes(text.encode())
    return [Path(output, name) for name in sources]
