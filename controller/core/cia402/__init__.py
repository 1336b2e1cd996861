"""The axis as a CiA 402 device: state machine, objects and modes of operation."""
