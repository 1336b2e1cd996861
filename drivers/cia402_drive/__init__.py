"""Driver for the CiA 402 drive that moves the stage: SDO configuration and cyclic frames."""
