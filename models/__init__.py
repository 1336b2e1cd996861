"""Mathematical models and estimators. They perform no I/O and read no clock."""

import os

# onnxruntime stores a device id and uploads events unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
