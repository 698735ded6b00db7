"""An exported model, which runs its encoder in ONNX and needs no torch."""
