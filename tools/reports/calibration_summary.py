"""The text output of `hallservo calibrate`."""

from controller.commissioning.calibration.coordinate_frame import ZeroSource
from controller.commissioning.calibration.installation import (
    CalibrationResults,
    format_error_summary,
)

_ZERO_MESSAGES = {
    ZeroSource.MODEL: "The zero is retained from the previous model.",
    ZeroSource.STOPS: "The zero is restored from the hard stops, within their repeatability.",
    ZeroSource.NEW: "The zero is new: earlier positions and homing offsets are invalid.",
}


def print_calibration_results(results: CalibrationResults) -> None:
    label = " (simulated)" if results["simulated"] else ""
    print(f"Verdict{label}: {results['verdict']}. {format_error_summary(results)}")
    for line in results["advice"]:
        print(line)
    print(f"The report is {results['report']}.")
    if "zero" in results:
        low_mm, high_mm = results["range_mm"]
        print(f"Wrote {results['model']}, for {low_mm:.2f} to {high_mm:.2f} mm.", end=" ")
        print(f"Wrote {results['calibration']}.\n{_ZERO_MESSAGES[results['zero']]}")
        if results["zero"] is ZeroSource.NEW:
            print(f"Next, tune the gains: hallservo tune {results['config']}")
