"""The scope: a read-only web page and Prometheus metrics, for a running axis or a recording."""
