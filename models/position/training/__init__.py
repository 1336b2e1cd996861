"""Training a position model from a sweep."""
