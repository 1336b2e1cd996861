"""Creates a corrector by its method name, and transfers its adaptive gains."""

from typing import Literal, TypeAlias

from models.ranging.adaptive_gains import AdaptiveGains
from models.ranging.calibration import RangingCalibration
from models.ranging.corrector import AirFieldCorrector, AirFieldCorrectorState
from models.ranging.nodes import MIN_THICKNESS_MM
from models.ranging.paper import PaperCorrector, PaperCorrectorState

CorrectionMethodName = Literal["default", "paper", "paper_additive"]
RangeCorrector: TypeAlias = AirFieldCorrector | PaperCorrector
CorrectorState: TypeAlias = AirFieldCorrectorState | PaperCorrectorState

# A sheet that passes under the array in fewer frames is normal operation.
_PERSISTENT_STEP_FRAMES = 50


def create_corrector(
    method_name: CorrectionMethodName,
    calibration: RangingCalibration,
    *,
    just_calibrated: bool = False,
    min_thickness_mm: float = MIN_THICKNESS_MM,
) -> RangeCorrector:
    if method_name == "default":
        return AirFieldCorrector(
            calibration, just_calibrated=just_calibrated, min_thickness_mm=min_thickness_mm
        )
    return PaperCorrector(
        calibration, min_thickness_mm=min_thickness_mm, additive=method_name == "paper_additive"
    )


def get_gains(state: CorrectorState) -> AdaptiveGains | None:
    """Return the adaptive gains in `state`, or None for the paper's method."""
    return state.gains if isinstance(state, AirFieldCorrectorState) else None


def set_gains(corrector: RangeCorrector, gains: AdaptiveGains | None) -> None:
    if gains and isinstance(corrector, AirFieldCorrector):
        corrector.set_gains(gains)


def has_persistent_unresolved_step(state: CorrectorState) -> bool:
    """Return whether an unresolved step has kept a node invalid for `_PERSISTENT_STEP_FRAMES`."""
    if not isinstance(state, AirFieldCorrectorState):
        return False
    is_persistent = state.floor_classifier.outlier_counts >= _PERSISTENT_STEP_FRAMES
    return bool((state.step_resolver.unresolved & is_persistent).any())
