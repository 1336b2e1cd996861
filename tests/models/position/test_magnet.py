"""The closed-form cuboid field, against magpylib."""

import magpylib
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.position.magnet import Magnet

sizes = st.floats(0.5, 30)


@given(sizes, sizes, sizes, st.floats(0.2, 15))
def test_the_field_agrees_with_magpylib(width, length, thickness, height):
    offsets = np.linspace(-40, 40, 41)
    oracle = magpylib.magnet.Cuboid(polarization=(0, 0, 1.2), dimension=(width, length, thickness))
    expected_t = oracle.getB([(offset, 0, thickness / 2 + height) for offset in offsets])[:, 2]
    actual_mt = Magnet(width, length, thickness, 1.2).compute_field_mt(offsets, np.array(height))
    np.testing.assert_allclose(actual_mt, 1e3 * expected_t, atol=1e-7)
