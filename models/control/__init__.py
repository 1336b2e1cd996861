"""Identifies a stage from recorded motion, and designs its feedback."""
