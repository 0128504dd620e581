"""Policies as ONNX models. docs/deploying.md describes their inputs and outputs."""

import os

# Unless this is set before it is imported, ONNX Runtime reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
