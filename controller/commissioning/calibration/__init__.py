"""`hallservo calibrate`: produces the position model of an uncharacterised rig."""
