"""`bench timing`: the loop's jitter, compared with cyclictest and a plain Python loop."""
