"""CiA 301 and CiA 402 device logic, shared by the axis and the simulated drive."""
