"""Private. An exported model: its encoder in ONNX, under the same `Classifier`. It needs no torch."""
