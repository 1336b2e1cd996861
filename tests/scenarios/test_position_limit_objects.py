import pytest


@pytest.mark.parametrize("zero_um", [-4000, 7000])
def test_limits_written_after_a_change_of_zero_are_in_the_new_coordinates(axis, zero_um):
    axis.write_object(0x2001, zero_um)
    limits_um = [4000 - zero_um, 9000 - zero_um]
    for subindex, limit_um in enumerate(limits_um, 1):
        axis.write_object(0x607D, limit_um, subindex)
    assert [axis.read_object(0x607D, subindex) for subindex in (1, 2)] == limits_um
