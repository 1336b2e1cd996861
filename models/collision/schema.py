"""The schema of the `model` member of a collision model file. docs/formats.md defines it.

Every stored key is a string literal, so renaming an attribute cannot change the format. The
decoders raise KeyError, TypeError or ValueError for malformed input.
"""

from typing import Any

import numpy as np

from models.arrays import FloatArray
from models.collision.extension_network import ExtensionNetwork
from models.collision.frontend import BandLayout
from models.collision.model import (
    CollisionModel,
    GaussianMixture,
    ImpactModel,
    RubbingModel,
    WindowModel,
)
from models.collision.motion import BandAmplitudeModel
from models.collision.paper import PaperCollisionModel

JsonObject = dict[str, Any]


def _encode_array(array: FloatArray) -> JsonObject:
    return {"shape": list(array.shape), "values": array.ravel().tolist()}


def _decode_array(stored: JsonObject) -> FloatArray:
    return np.array(stored["values"], np.float64).reshape(stored["shape"])


def _encode_layout(layout: BandLayout) -> JsonObject:
    return {
        "rate_hz": layout.rate_hz,
        "frame_s": layout.frame_s,
        "tones_hz": _encode_array(layout.tone_edges_hz),
        "tone_widths_hz": _encode_array(layout.tone_widths_hz),
        "tone_channels": _encode_array(layout.tone_channel_weights),
        "rest_hz": _encode_array(layout.broadband_edges_hz),
        "rings_hz": _encode_array(layout.ringdown_hz),
        "ring_starts_s": _encode_array(layout.ringdown_onsets_s),
        "ring_gains": _encode_array(layout.ringdown_gains),
    }


def _decode_layout(stored: JsonObject) -> BandLayout:
    return BandLayout(
        rate_hz=float(stored["rate_hz"]),
        frame_s=float(stored["frame_s"]),
        tone_edges_hz=_decode_array(stored["tones_hz"]),
        tone_widths_hz=_decode_array(stored["tone_widths_hz"]),
        tone_channel_weights=_decode_array(stored["tone_channels"]),
        broadband_edges_hz=_decode_array(stored["rest_hz"]),
        ringdown_hz=_decode_array(stored["rings_hz"]),
        ringdown_onsets_s=_decode_array(stored["ring_starts_s"]),
        ringdown_gains=_decode_array(stored["ring_gains"]),
    )


def _encode_amplitude_model(model: BandAmplitudeModel) -> JsonObject:
    return {
        "bends": _encode_array(model.knots),
        "slopes": _encode_array(model.slopes),
        "base": _encode_array(model.intercepts),
        "least": _encode_array(model.min_amplitudes),
        "faint": _encode_array(model.noise_powers),
        "familiar": _encode_array(model.speed_range),
    }


def _decode_amplitude_model(stored: JsonObject) -> BandAmplitudeModel:
    return BandAmplitudeModel(
        knots=_decode_array(stored["bends"]),
        slopes=_decode_array(stored["slopes"]),
        intercepts=_decode_array(stored["base"]),
        min_amplitudes=_decode_array(stored["least"]),
        noise_powers=_decode_array(stored["faint"]),
        speed_range=_decode_array(stored["familiar"]),
    )


def _encode_impact_model(impact: ImpactModel) -> JsonObject:
    return {
        "limit": impact.threshold,
        "allowances": _encode_array(impact.transient_margins),
        "hold_s": impact.hold_s,
    }


def _decode_impact_model(stored: JsonObject) -> ImpactModel:
    return ImpactModel(
        threshold=float(stored["limit"]),
        transient_margins=_decode_array(stored["allowances"]),
        hold_s=float(stored["hold_s"]),
    )


def _encode_rubbing_model(rubbing: RubbingModel) -> JsonObject:
    return {
        "clip": _encode_array(rubbing.level_limits),
        "steps": _encode_array(rubbing.step_weights),
        "whiteners": _encode_array(rubbing.whiteners),
        "any_limit": rubbing.distance_threshold,
        "signatures": _encode_array(rubbing.signatures),
        "signature_limit": rubbing.signature_threshold,
        "ring_shapes": _encode_array(rubbing.ringdown_shapes),
        "ring_spread": rubbing.ringdown_shape_std,
    }


def _decode_rubbing_model(stored: JsonObject) -> RubbingModel:
    return RubbingModel(
        level_limits=_decode_array(stored["clip"]),
        step_weights=_decode_array(stored["steps"]),
        whiteners=_decode_array(stored["whiteners"]),
        distance_threshold=float(stored["any_limit"]),
        signatures=_decode_array(stored["signatures"]),
        signature_threshold=float(stored["signature_limit"]),
        ringdown_shapes=_decode_array(stored["ring_shapes"]),
        ringdown_shape_std=float(stored["ring_spread"]),
    )


def _encode_mixture(mixture: GaussianMixture) -> JsonObject:
    return {
        "centres": _encode_array(mixture.means),
        "log_weights": _encode_array(mixture.log_weights),
        "whitener": _encode_array(mixture.whitener),
    }


def _decode_mixture(stored: JsonObject) -> GaussianMixture:
    return GaussianMixture(
        means=_decode_array(stored["centres"]),
        log_weights=_decode_array(stored["log_weights"]),
        whitener=_decode_array(stored["whitener"]),
    )


def _encode_window_model(model: WindowModel) -> JsonObject:
    return {
        "frame_weights": _encode_array(model.frame_weights),
        "clouds": [_encode_mixture(mixture) for mixture in model.mixtures],
        "distance_limit": model.distance_threshold,
        "crest_limit": model.crest_threshold,
    }


def _decode_window_model(stored: JsonObject) -> WindowModel:
    return WindowModel(
        frame_weights=_decode_array(stored["frame_weights"]),
        mixtures=tuple(_decode_mixture(mixture) for mixture in stored["clouds"]),
        distance_threshold=float(stored["distance_limit"]),
        crest_threshold=float(stored["crest_limit"]),
    )


def encode_default_model(model: CollisionModel) -> JsonObject:
    return {
        "layout": _encode_layout(model.layout),
        "loudness": _encode_amplitude_model(model.amplitude_model),
        "axes": list(model.axis_labels),
        "impact": _encode_impact_model(model.impact),
        "rubbing": _encode_rubbing_model(model.rubbing),
        "windows": _encode_window_model(model.window_model),
        "false_alarms_per_hour": model.false_alarms_per_hour,
    }


def decode_default_model(stored: JsonObject) -> CollisionModel:
    return CollisionModel(
        layout=_decode_layout(stored["layout"]),
        amplitude_model=_decode_amplitude_model(stored["loudness"]),
        axis_labels=tuple(str(label) for label in stored["axes"]),
        impact=_decode_impact_model(stored["impact"]),
        rubbing=_decode_rubbing_model(stored["rubbing"]),
        window_model=_decode_window_model(stored["windows"]),
        false_alarms_per_hour=float(stored["false_alarms_per_hour"]),
    )


def _encode_extension_network(network: ExtensionNetwork) -> JsonObject:
    return {
        "lower": _encode_array(network.lower),
        "upper": _encode_array(network.upper),
        "normal_offset": network.normal_offset,
    }


def _decode_extension_network(stored: JsonObject) -> ExtensionNetwork:
    return ExtensionNetwork(
        lower=_decode_array(stored["lower"]),
        upper=_decode_array(stored["upper"]),
        normal_offset=float(stored["normal_offset"]),
    )


def encode_paper_model(model: PaperCollisionModel) -> JsonObject:
    return {
        "rate_hz": model.rate_hz,
        "channels": model.channel_count,
        "channel": model.channel_index,
        "poles": _encode_array(model.poles),
        "residues": _encode_array(model.residues),
        "direct": _encode_array(model.direct_terms),
        "master": _encode_array(model.master),
        "usual": _encode_array(model.nominal_features),
        "network": _encode_extension_network(model.network),
        "axes": list(model.axis_labels),
    }


def decode_paper_model(stored: JsonObject) -> PaperCollisionModel:
    return PaperCollisionModel(
        rate_hz=float(stored["rate_hz"]),
        channel_count=int(stored["channels"]),
        channel_index=int(stored["channel"]),
        poles=_decode_array(stored["poles"]),
        residues=_decode_array(stored["residues"]),
        direct_terms=_decode_array(stored["direct"]),
        master=_decode_array(stored["master"]),
        nominal_features=_decode_array(stored["usual"]),
        network=_decode_extension_network(stored["network"]),
        axis_labels=tuple(str(label) for label in stored["axes"]),
    )
