"""`bench tracking`: the default control law compared with plain PIDs, in closed loop."""
