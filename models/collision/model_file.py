"""A collision model as a file: JSON, with a version and a checksum."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from models.collision.detector import CollisionDetector
from models.collision.model import CollisionModel
from models.collision.paper import PaperCollisionDetector, PaperCollisionModel
from models.collision.schema import (
    decode_default_model,
    decode_paper_model,
    encode_default_model,
    encode_paper_model,
)
from models.collision.window_classifier import WindowClassifier
from models.errors import DataError

FORMAT = "hallservo-collision"
VERSION = 1
MAX_BYTES = 16 << 20
_MODEL_DECODERS: dict[str, Callable[[Any], CollisionModel | PaperCollisionModel]] = {
    "default": decode_default_model,
    "paper": decode_paper_model,
}


@dataclass(frozen=True, slots=True)
class TrainedCollisionModel:
    """A model of either method."""

    model: CollisionModel | PaperCollisionModel
    rate_known: bool = True
    """False if no training recording stated its sample rate, so all frequencies are assumed."""

    @property
    def method(self) -> str:
        return "paper" if isinstance(self.model, PaperCollisionModel) else "default"

    def create_detector(self, rate_hz: float) -> CollisionDetector | PaperCollisionDetector:
        if isinstance(self.model, CollisionModel):
            return CollisionDetector(self.model, rate_hz)
        return PaperCollisionDetector(self.model, rate_hz)

    def create_classifier(self, rate_hz: float) -> WindowClassifier | PaperCollisionDetector:
        if isinstance(self.model, CollisionModel):
            return WindowClassifier(self.model, rate_hz)
        return PaperCollisionDetector(self.model, rate_hz)


def encode_model(trained_model: TrainedCollisionModel) -> bytes:
    model = trained_model.model
    stored = (
        encode_default_model(model)
        if isinstance(model, CollisionModel)
        else encode_paper_model(model)
    )
    body = {"method": trained_model.method, "rate_known": trained_model.rate_known, "model": stored}
    document = {"format": FORMAT, "version": VERSION, "sha256": _compute_checksum(body), **body}
    return json.dumps(document, allow_nan=False).encode() + b"\n"


def decode_model(content: bytes, source: str) -> TrainedCollisionModel:
    """Parse the content of a model file. `source` names the file in error messages."""
    remedy = "Make one with `hallservo collision train`."
    try:
        document = json.loads(content)
        if document["format"] != FORMAT:
            raise ValueError
        if document["version"] > VERSION:
            raise DataError(
                f"{source} has format version {document['version']}, and this hallservo reads "
                f"{VERSION}. Upgrade hallservo, or train again."
            )
        body = {key: document[key] for key in ("method", "rate_known", "model")}
        if document["sha256"] != _compute_checksum(body):
            raise DataError(f"{source} has a wrong checksum: it was damaged or edited. {remedy}")
        model = _MODEL_DECODERS[body["method"]](body["model"])
        return TrainedCollisionModel(model, bool(body["rate_known"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{source} is not a collision model, or is truncated. {remedy}") from None


def _compute_checksum(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
