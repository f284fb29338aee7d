"""Serializes and verifies model files: ONNX files with self-describing metadata.

Each field of `Metadata` is one JSON-encoded metadata entry. The additional entry ``digest`` is the SHA-256 of
the whole file, computed with the digest itself replaced by zeros.
"""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from google.protobuf.message import DecodeError

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.edge.model_format.metadata import (
    FORMAT_VERSION,
    Metadata,
)
from ethotag.edge.onnx_io.parser import parse_without_attribute_lists

if TYPE_CHECKING:
    import onnx

PRODUCER = "ethotag"
MAX_MODEL_BYTES = 256 * 2**20
OPERATOR_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
# Tensor names. The classifier consists of all nodes after the producer of FEATURES.
WINDOWS, FEATURES, LABEL, SCORES = "windows", "features", "label", "scores"
# Format version 2 adds two optional inputs and three results. It declares them in `value_info`, not as
# outputs, so that a program which unpacks `label, scores` runs every version.
STATE, STARTS_SEQUENCE = "state", "starts_sequence"
FINAL_LABEL, NOVELTY_DISTANCE, NEXT_STATE = "final_label", "novelty_distance", "next_state"
# TreeEnsembleClassifier accumulates fractional votes. The regressor sums integer scores exactly.
TREE_OPERATOR = "TreeEnsembleRegressor"

_BLANK_DIGEST = "0" * 64
_COPY_AGAIN_REMEDY = "Copy the model again from where it was trained"


def make_invalid_model_error(cause: str, path: Path | None = None) -> EthotagError:
    return EthotagError(cause, _COPY_AGAIN_REMEDY, path, code=ErrorCode.INVALID_MODEL)


def serialize_model(model: onnx.ModelProto, metadata: Metadata) -> bytes:
    """Replace the metadata entries of `model`, in place, and return the file content with its digest."""
    entries = {
        name: msgspec.json.encode(value).decode() for name, value in msgspec.structs.asdict(metadata).items()
    }
    if metadata.postprocessing is None:
        del entries["postprocessing"]
    if metadata.mounting is None:
        del entries["mounting"]
    del model.metadata_props[:]
    for key, value in (entries | {"digest": _BLANK_DIGEST}).items():
        model.metadata_props.add(key=key, value=value)
    content: bytes = model.SerializeToString()
    if len(content) > MAX_MODEL_BYTES:
        raise EthotagError(
            f"the model would exceed the limit of {MAX_MODEL_BYTES >> 20} MB",
            "Choose a smaller classifier",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    before, _, after = content.rpartition(_BLANK_DIGEST.encode())
    return before + hashlib.sha256(content).hexdigest().encode() + after


def read_model_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise EthotagError(
                f"the file exceeds the model size limit of {MAX_MODEL_BYTES >> 20} MB",
                "Check that this is the model",
                path,
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        return path.read_bytes()
    except OSError as error:
        raise EthotagError.from_os_error(error, path) from error


def read_verified_metadata(content: bytes) -> Metadata:
    """Return the metadata. Reject a model that is corrupt, too new or not self-contained."""
    try:
        model = parse_without_attribute_lists(content)
    except DecodeError as error:
        remedy = "Give the file that `ethotag train` wrote, or copy it again"
        raise EthotagError(
            "this is not an ONNX model, or it is truncated or corrupt", remedy, code=ErrorCode.INVALID_MODEL
        ) from error
    entries = {entry.key: entry.value for entry in model.metadata_props}
    if model.producer_name != PRODUCER:
        raise EthotagError(
            "this is not an ethotag model",
            "Give a file that `ethotag train` wrote",
            code=ErrorCode.INVALID_MODEL,
        )
    digest = str(entries.pop("digest", "missing"))
    if not _matches_digest(content, digest):
        raise make_invalid_model_error("the model does not match its digest, so it is damaged or was altered")
    version = entries.get("format_version", "")
    if not re.fullmatch(r"[1-9][0-9]{0,8}", version):
        raise make_invalid_model_error("the model has no format version")
    check_format_version(int(version), FORMAT_VERSION)
    if model.functions or not _is_self_contained(model.graph):
        raise EthotagError(
            "the model refers to external files or custom operators",
            "Train it with `ethotag train`",
            code=ErrorCode.INVALID_MODEL,
        )
    try:
        decoded = {name: msgspec.json.decode(text) for name, text in entries.items()}
        return msgspec.convert(decoded, Metadata)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise make_invalid_model_error(f"the model's metadata is not valid: {error}") from error


def _matches_digest(content: bytes, digest: str) -> bool:
    start, view = content.rfind(digest.encode()), memoryview(content)  # A view avoids copying a large file.
    sha256 = hashlib.sha256(view[:start])
    sha256.update(_BLANK_DIGEST.encode())
    sha256.update(view[start + len(_BLANK_DIGEST) :])
    return sha256.hexdigest() == digest


def _is_self_contained(graph: onnx.GraphProto) -> bool:
    """Return whether `graph` and its subgraphs use only standard operators and embedded dense tensors."""
    if graph.sparse_initializer or any(node.domain not in OPERATOR_DOMAINS for node in graph.node):
        return False
    tensors = list(graph.initializer)
    subgraphs: list[onnx.GraphProto] = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("sparse_tensor") or attribute.sparse_tensors:
                return False
            tensors += [attribute.t, *attribute.tensors]
            subgraphs += attribute.graphs
            if attribute.HasField("g"):
                subgraphs.append(attribute.g)
    has_external_data = any(tensor.external_data or tensor.data_location for tensor in tensors)
    return not has_external_data and all(map(_is_self_contained, subgraphs))
