"""Driver for an array of HC-SR04-type ultrasonic sensors."""
