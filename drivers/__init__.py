"""Device drivers: ADCs, sensors, Linux buses, CANopen and the CiA 402 drive."""
