"""Correct an array of ultrasonic sensors for the speed of sound, with no thermometer.

Example: hallservo ultrasonic correct log.csv --floor-mm 1000 --learn-frames 100
"""
