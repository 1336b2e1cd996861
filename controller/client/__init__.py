"""The client of a running service's API socket."""
