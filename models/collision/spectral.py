"""Features of a stationary signal: autocorrelation, power spectrum, bands, peaks and orders."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, integrate, signal

from models.arrays import FloatArray

_BATCH_SEGMENTS = 256
# The largest relative deviation of a peak from its nominal order.
_ORDER_TOLERANCE = 0.1


class PowerSpectrum(NamedTuple):
    frequency_hz: FloatArray
    density: FloatArray
    """One-sided power spectral density, per hertz. Frequency is the last axis."""


class SpectralPeak(NamedTuple):
    frequency_hz: float
    amplitude: float
    """The amplitude of a sine with the same power as the peak."""
    bandwidth_hz: float
    """The half-power width."""
    prominence_db: float
    low_hz: float
    high_hz: float
    """`low_hz` and `high_hz` are where the peak meets the noise floor or an adjacent peak."""


def compute_autocorrelation(series: ArrayLike, lag_count: int) -> FloatArray:
    """Return E[y(t) y(t+k)] for k < `lag_count`, along the last axis, without removing the mean."""
    values = np.asarray(series, dtype=np.float64)
    count = values.shape[-1]
    size = fft.next_fast_len(count + lag_count, real=True)
    sums = fft.irfft(np.abs(fft.rfft(values, size)) ** 2, size)[..., :lag_count]
    return np.asarray(sums / np.maximum(count - np.arange(lag_count), 1))


def estimate_power_spectrum(
    samples: ArrayLike, rate_hz: float, resolution_hz: float
) -> PowerSpectrum:
    """Estimate the power spectral density by Welch's method, in bounded memory."""
    values = np.asarray(samples)
    count = values.shape[-1]
    length = min(round(rate_hz / resolution_hz), count)
    batches = np.array_split(values, -(-count // (_BATCH_SEGMENTS * length)), axis=-1)
    taper, hop = signal.get_window("hann", length), max(length // 2, 1)
    total, segment_count = np.zeros((*values.shape[:-1], length // 2 + 1)), 0
    for batch in batches:
        # scipy.signal.welch transforms one segment at a time, which is several times slower.
        segments = np.lib.stride_tricks.sliding_window_view(batch, length, axis=-1)[..., ::hop, :]
        tapered = (segments - segments.mean(axis=-1, keepdims=True)) * taper
        total += (np.abs(fft.rfft(tapered)) ** 2).sum(axis=-2)
        segment_count += segments.shape[-2]
    total[..., 1 : (length + 1) // 2] *= 2
    frequency_hz = np.arange(total.shape[-1], dtype=np.float64) * rate_hz / length
    return PowerSpectrum(frequency_hz, total / (segment_count * rate_hz * (taper @ taper)))


def compute_band_energy(spectrum: PowerSpectrum, low_hz: float, high_hz: float) -> FloatArray:
    """Return the mean square of the signal between `low_hz` and `high_hz`."""
    inside = (spectrum.frequency_hz >= low_hz) & (spectrum.frequency_hz <= high_hz)
    return np.asarray(
        integrate.trapezoid(spectrum.density[..., inside], spectrum.frequency_hz[inside])
    )


def find_peaks(spectrum: PowerSpectrum, prominence_db: float) -> list[SpectralPeak]:
    """Return one channel's peaks of at least `prominence_db`, in order of frequency."""
    frequency_hz, density = spectrum
    level_db = 10 * np.log10(density + 1e-12 * density.max() + 1e-300)
    peak_bins, properties = signal.find_peaks(level_db, prominence=prominence_db)
    widths = signal.peak_widths(density, peak_bins, rel_height=0.5)[0] * frequency_hz[1]
    boundary_bins = [0, *peak_bins, len(density) - 1]
    peaks = []
    for peak_index, peak_bin in enumerate(peak_bins.tolist()):
        low_bin = _find_peak_base(level_db, peak_bin, boundary_bins[peak_index])
        high_bin = _find_peak_base(level_db, peak_bin, boundary_bins[peak_index + 2])
        low_hz, high_hz = float(frequency_hz[low_bin]), float(frequency_hz[high_bin])
        # The centroid of the part above half power varies less than the highest bin does.
        upper = np.maximum(density[low_bin : high_bin + 1] - density[peak_bin] / 2, 0)
        peaks.append(
            SpectralPeak(
                frequency_hz=float(np.average(frequency_hz[low_bin : high_bin + 1], weights=upper)),
                amplitude=float(np.sqrt(2 * compute_band_energy(spectrum, low_hz, high_hz))),
                bandwidth_hz=float(widths[peak_index]),
                prominence_db=float(properties["prominences"][peak_index]),
                low_hz=low_hz,
                high_hz=high_hz,
            )
        )
    return peaks


def _find_peak_base(level_db: FloatArray, peak_bin: int, boundary_bin: int) -> int:
    """Return the first bin from `peak_bin` towards `boundary_bin` that is near the noise floor."""
    direction = np.sign(boundary_bin - peak_bin)
    bins = np.arange(peak_bin, boundary_bin + direction, direction)
    slope_db = level_db[bins]
    floor_db = max(slope_db.min(), float(np.median(level_db)), slope_db[0] - 30)
    near_floor = slope_db <= floor_db + 0.05 * (slope_db[0] - floor_db)
    return int(bins[max(int(np.argmax(near_floor)), 1)])


def estimate_instantaneous_frequency(
    samples: ArrayLike, rate_hz: float, low_hz: float, high_hz: float
) -> FloatArray:
    """Return, for each sample, the frequency of the analytic signal from `low_hz` to `high_hz`."""
    values = np.asarray(samples)
    frequency_hz = np.fft.fftfreq(len(values), 1 / rate_hz)
    inside = (frequency_hz >= low_hz) & (frequency_hz <= high_hz)
    cycles = np.unwrap(np.angle(np.fft.ifft(np.fft.fft(values) * inside))) / (2 * np.pi)
    return np.asarray(np.clip(np.gradient(cycles) * rate_hz, low_hz, high_hz))


def track_orders(
    samples: ArrayLike, rate_hz: float, reference_hz: ArrayLike, orders: Sequence[float]
) -> list[SpectralPeak | None]:
    """Return the peak at each of `orders` of `reference_hz`, which has a value for each sample.

    The signal is resampled at uniform steps of the reference's phase, where each order is
    stationary. Frequencies and bandwidths in the result are therefore in orders, not hertz.
    """
    revolutions = np.cumsum(np.asarray(reference_hz, dtype=np.float64)) / rate_hz
    uniform_revolutions = np.linspace(revolutions[0], revolutions[-1], len(revolutions))
    # Oversampling reduces the attenuation that linear interpolation causes.
    oversampled = signal.resample_poly(np.asarray(samples, dtype=np.float64), 4, 1)
    sample_positions = np.interp(uniform_revolutions, revolutions, np.arange(len(revolutions)))
    resampled = np.interp(4 * sample_positions, range(len(oversampled)), oversampled)
    samples_per_revolution = 1 / (uniform_revolutions[1] - uniform_revolutions[0])
    spectrum = estimate_power_spectrum(resampled, samples_per_revolution, min(orders) / 100)
    peaks = find_peaks(spectrum, 6.0)
    return [
        max(
            (peak for peak in peaks if abs(peak.frequency_hz / order - 1) < _ORDER_TOLERANCE),
            key=lambda peak: -abs(peak.frequency_hz - order),
            default=None,
        )
        for order in orders
    ]
