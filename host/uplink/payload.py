"""The one definition of the uplink payload. The C encoder and the JavaScript codec are generated from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model

FORMAT_VERSION = 1
VERSION_BITS = 2
# The Bluetooth SIG reserves this company identifier for tests.
DEFAULT_COMPANY_ID = 0xFFFF
# The longest supported time from encoding a payload to its reception.
MAX_DELAY_S = 60.0
_MIN_COUNTER_BITS, _MAX_COUNTER_BITS = 8, 30
# With a shorter wrap period, a delayed payload could be mistaken for a wrapped one.
_MIN_WRAP_S = 5 * MAX_DELAY_S


class PayloadForm(NamedTuple):
    """The model-independent part of a layout. A receiver identifies the form by `size_bytes`."""

    name: str
    size_bytes: int
    model_id_bits: int
    boot_count_bits: int
    battery_bits: int
    battery_step_mv: int


FORMS = (PayloadForm("ble", 24, 24, 8, 8, 20), PayloadForm("lorawan", 11, 16, 4, 6, 80))
FORM_BY_SIZE = {form.size_bytes: form for form in FORMS}


class BitField(NamedTuple):
    """An unsigned big-endian field. Bit 0 is the most significant bit of the first byte."""

    name: str
    first_bit: int
    bits: int

    def read_value(self, content: bytes) -> int:
        shift = 8 * len(content) - self.first_bit - self.bits
        return int.from_bytes(content) >> shift & (1 << self.bits) - 1


@dataclass(frozen=True)
class PayloadLayout:
    """One form of one model's payload."""

    form: PayloadForm
    model_id: int
    header: dict[str, BitField]
    counters: tuple[BitField, ...]

    @property
    def counter_modulus(self) -> int:
        return 1 << self.counters[0].bits


@dataclass(frozen=True)
class UplinkSchema:
    """The properties of a model that determine its payload."""

    sha256: str
    labels: tuple[str, ...]
    hop_s: float
    """The time that one count represents."""

    @classmethod
    def from_model(cls, model: Model) -> UplinkSchema:
        return cls(model.sha256, tuple(model.label_names), model.spec.hop_samples / model.spec.rate_hz)

    @cached_property
    def layouts(self) -> dict[str, PayloadLayout]:
        """The layout of each form that has room for the labels, by form name."""
        layouts = (self._build_layout(form) for form in FORMS)
        return {layout.form.name: layout for layout in layouts if layout}

    def _build_layout(self, form: PayloadForm) -> PayloadLayout | None:
        label_count, header, first_bit = len(self.labels), {}, 0
        for name, bits in (
            ("version", VERSION_BITS),
            ("model_id", form.model_id_bits),
            ("boot_count", form.boot_count_bits),
            ("battery", form.battery_bits),
            ("has_wrapped", 1),
            ("label", label_count.bit_length()),  # The value `label_count` means no window yet.
        ):
            header[name] = BitField(name, first_bit, bits)
            first_bit += bits
        bits = min((8 * form.size_bytes - first_bit) // label_count, _MAX_COUNTER_BITS)
        if bits < _MIN_COUNTER_BITS or self.hop_s * 2**bits < _MIN_WRAP_S:
            return None
        counters = (BitField(name, first_bit + index * bits, bits) for index, name in enumerate(self.labels))
        return PayloadLayout(form, int(self.sha256[: form.model_id_bits // 4], 16), header, tuple(counters))

    def decode_payload(self, content: bytes) -> Payload | None:
        """Decode `content`, or return None if it is not a valid payload of this model and format version."""
        form = FORM_BY_SIZE.get(len(content))
        layout = self.layouts.get(form.name) if form else None
        if layout is None:
            return None
        header = {name: field.read_value(content) for name, field in layout.header.items()}
        label_index = header["label"]
        if (header["version"], header["model_id"]) != (FORMAT_VERSION, layout.model_id):
            return None
        if label_index > len(self.labels):
            return None
        return Payload(
            content=content,
            schema=self,
            layout=layout,
            boot_count=header["boot_count"],
            battery_v=header["battery"] * layout.form.battery_step_mv / 1000 or None,
            has_wrapped=bool(header["has_wrapped"]),
            label=self.labels[label_index] if label_index < len(self.labels) else None,
            window_counts=tuple(field.read_value(content) for field in layout.counters),
        )


@dataclass(frozen=True, kw_only=True)
class Payload:
    """A decoded payload. `window_counts` are since boot, and modulo `counter_modulus` if `has_wrapped`."""

    content: bytes
    schema: UplinkSchema
    layout: PayloadLayout
    boot_count: int
    battery_v: float | None
    has_wrapped: bool
    label: str | None
    window_counts: tuple[int, ...]


def describe_unknown_payload(content: bytes) -> str:
    """Return what is known about a payload that no schema decodes."""
    form = FORM_BY_SIZE.get(len(content))
    if form is None:
        return f"a payload of {len(content)} bytes, expected {' or '.join(map(str, FORM_BY_SIZE))}"
    version = BitField("version", 0, VERSION_BITS).read_value(content)
    if version != FORMAT_VERSION:
        return f"a payload of format version {version}, expected {FORMAT_VERSION}"
    model_id = BitField("model_id", VERSION_BITS, form.model_id_bits).read_value(content)
    return f"a payload of the unknown model {model_id:0{form.model_id_bits // 4}x}"
