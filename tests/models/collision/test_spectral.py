import numpy as np
import pytest
from scipy import signal

from models.collision import spectral

RATE_HZ = 8000.0
TIME_S = np.arange(40_000) / RATE_HZ
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIME_S))


def test_the_spectrum_matches_scipy_welch():
    actual = spectral.estimate_power_spectrum(NOISE, RATE_HZ, 8.0)
    frequency_hz, density = signal.welch(NOISE, RATE_HZ, nperseg=1000)
    assert np.allclose(actual.frequency_hz, frequency_hz)
    assert np.allclose(actual.density, density)


def test_the_autocorrelation_of_a_sine_is_a_cosine():
    actual = spectral.compute_autocorrelation(2 * np.sin(2 * np.pi * 500 * TIME_S), 20)
    assert np.allclose(actual, 2 * np.cos(2 * np.pi * 500 * TIME_S[:20]), atol=1e-3)


def test_peak_frequency_amplitude_and_band_energy_match_the_input_tones():
    tones = 2 * np.sin(2 * np.pi * 503 * TIME_S) + 0.5 * np.sin(2 * np.pi * 1210 * TIME_S)
    spectrum = spectral.estimate_power_spectrum(tones + NOISE, RATE_HZ, 8.0)
    actual = spectral.find_peaks(spectrum, 10)
    assert [peak.frequency_hz for peak in actual] == pytest.approx([503, 1210], abs=3)
    assert [peak.amplitude for peak in actual] == pytest.approx([2, 0.5], rel=0.03)
    assert spectral.compute_band_energy(spectrum, 400, 600) == pytest.approx(2, rel=0.01)


def test_the_peak_bandwidth_matches_the_resonator_bandwidth():
    noise = np.random.default_rng(1).normal(size=800_000)
    resonance = signal.lfilter(*signal.iirpeak(1000, 10, fs=RATE_HZ), noise)
    (peak,) = spectral.find_peaks(spectral.estimate_power_spectrum(resonance, RATE_HZ, 16.0), 10)
    assert peak.bandwidth_hz == pytest.approx(100, rel=0.12)


def test_orders_are_constant_while_the_shaft_accelerates():
    shaft_hz = 40 + 12 * TIME_S
    angle = 2 * np.pi * np.cumsum(shaft_hz) / RATE_HZ
    samples = np.sin(3 * angle) + 0.4 * np.sin(7 * angle) + NOISE
    third, seventh = spectral.track_orders(samples, RATE_HZ, shaft_hz, [3, 7])
    assert (third.frequency_hz, seventh.frequency_hz) == pytest.approx((3, 7), abs=0.02)
    assert (third.amplitude, seventh.amplitude) == pytest.approx((1, 0.4), rel=0.05)
    assert seventh.bandwidth_hz < 0.1
