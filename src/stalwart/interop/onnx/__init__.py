"""Policies as ONNX models (docs/deploying.md), and ONNX models as policies (docs/from-onnx.md)."""

import os

# Unless this is set before it is imported, ONNX Runtime reports its use to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
