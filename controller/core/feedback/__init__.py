"""Position feedback and state estimation."""
