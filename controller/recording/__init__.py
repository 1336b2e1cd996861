"""The recording format: schema, codec, ring buffer, MCAP writer and reader, and replay."""
