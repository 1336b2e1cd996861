"""Importing and exporting tables and logs."""
