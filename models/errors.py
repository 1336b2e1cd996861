"""The exception for invalid data and model files."""


class DataError(Exception):
    """Data or a model is unusable. The message gives the location, the cause and the remedy."""
