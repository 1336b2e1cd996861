"""A closed-form PID rule for a rigid mass, for use before the plant is fully identified."""

from models.control.linear_model import LinearFeedback


def compute_pid_gains(
    mass_kg: float, crossover_rad_s: float, kp_divisor: float, ki_divisor: float, filter_hz: float
) -> LinearFeedback:
    """Return a PID whose derivative term alone gives `mass_kg` a crossover of `crossover_rad_s`.

    At that frequency, the proportional and integral terms are smaller than the derivative term by
    `kp_divisor` and `ki_divisor`. `filter_hz` is the corner of the derivative's low-pass filter.
    """
    kd = 1e-3 * mass_kg * crossover_rad_s
    return LinearFeedback(
        kd * crossover_rad_s / kp_divisor, kd * crossover_rad_s**2 / ki_divisor, kd, filter_hz
    )
