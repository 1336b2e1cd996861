"""`bench collision`: window classification, streaming detection and closed-loop reactions."""
