"""The record of how a model was trained, which is stored as ``model.metadata.provenance``."""

from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from ethotag.edge.inference.model import Model


class TrainingEthogram(msgspec.Struct, frozen=True):
    name: str | None = None
    labels: dict[str, list[str]] = {}
    """The annotation labels that each class covers."""


class FlashSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The effect of `max_flash_bytes`. A bound is an upper estimate of the compiled size."""

    max_bytes: int
    bound_bytes: int
    unlimited_bound_bytes: int
    unlimited_scores: dict[str, float] | None
    """The held-out accuracy, macro-F1 and kappa of the model trained without the limit."""


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """It holds no date and no directory, so the same data and seed give the same file on any machine."""

    study: str | None = None
    animals: list[str] = []
    placements: list[str] = []
    ethogram: TrainingEthogram = msgspec.field(default_factory=TrainingEthogram)
    windows_by_class: dict[str, int] = {}
    data_sha256: str = ""
    feature_set: str = "custom"
    seed: int = 0
    versions: dict[str, str] = {}
    flash: FlashSummary | UnsetType = UNSET
    tuned_parameters: dict[str, Any] | None = msgspec.field(default=None, name="tuned")

    @classmethod
    def from_model(cls, model: Model) -> Provenance:
        return msgspec.convert(model.metadata.provenance, cls)
