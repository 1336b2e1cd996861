"""The scenarios, baselines and scoring behind `hallservo bench ultrasonic`."""
