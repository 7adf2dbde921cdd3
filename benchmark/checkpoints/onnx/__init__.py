"""ONNX: the way in for every architecture that cannot be read from a state_dict."""
