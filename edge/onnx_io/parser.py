"""Parses ONNX files with the onnx package's protobuf schema."""

from __future__ import annotations

from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from google.protobuf import descriptor_pb2, message_factory

if TYPE_CHECKING:
    from onnx import ModelProto

_ATTRIBUTE_LIST_FIELDS = ("ints", "floats", "strings")


@cache
def _load_schema_module() -> ModuleType:
    """Load onnx's generated module alone: `import onnx` takes a sixth of the start-up time of `predict`.

    Protobuf has one class for each message type, so these are the classes that `onnx` exports.
    """
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'onnx.onnx_ml_pb2'", name="onnx")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@cache
def _build_reduced_model_class() -> Any:
    """Build a ModelProto class whose schema omits `_ATTRIBUTE_LIST_FIELDS`."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(_load_schema_module().DESCRIPTOR.serialized_pb)
    fields = next(message for message in schema.message_type if message.name == "AttributeProto").field
    for field in [field for field in fields if field.name in _ATTRIBUTE_LIST_FIELDS]:
        fields.remove(field)
    return message_factory.GetMessages([schema])["onnx.ModelProto"]


def parse_model(content: bytes) -> ModelProto:
    """Parse the complete model."""
    model: ModelProto = _load_schema_module().ModelProto.FromString(content)
    return model


def parse_without_attribute_lists(content: bytes) -> ModelProto:
    """Parse the model, but keep attribute lists as raw bytes, which serialization preserves.

    Parsing the millions of numbers in a forest would take six times the file's size in memory.
    """
    model: ModelProto = _build_reduced_model_class().FromString(content)
    return model


def add_graph_outputs(content: bytes, tensor_names: list[str]) -> bytes:
    """Return the model with `tensor_names` as additional outputs."""
    # Protobuf merges concatenated messages, so the model itself need not be parsed.
    outputs = [{"name": name} for name in tensor_names]
    addition: bytes = _load_schema_module().ModelProto(graph={"output": outputs}).SerializeToString()
    return content + addition
