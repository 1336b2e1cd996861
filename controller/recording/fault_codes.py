"""Fault table lookups for recordings, which may contain codes that this release lacks."""

from controller.core.faults import FAULTS_BY_CODE, decode_warnings


def get_fault_name(code: int) -> str:
    return FAULTS_BY_CODE[code].name if code in FAULTS_BY_CODE else f"FAULT_{code}"


def get_cause_and_remedy(code: int, detail: str) -> tuple[str, str]:
    fault = FAULTS_BY_CODE.get(code)
    cause = fault.cause if fault else f"Fault {code}, which is not defined in this release"
    remedy = fault.remedy if fault else "Upgrade hallservo"
    detail_suffix = f" ({detail})" if detail else ""
    return f"{cause}{detail_suffix}.", f"{remedy}."


def get_warning_causes(mask: int) -> list[str]:
    return [warning.cause for warning in decode_warnings(mask)]


def decode_sensor_mask(mask: int) -> list[int]:
    """Return the 1-based numbers of the sensors whose bits are set."""
    return [bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1]


def get_fault_code(name: str) -> int:
    """Return 0 if no fault has this name."""
    return next((code for code, fault in FAULTS_BY_CODE.items() if fault.name == name), 0)
