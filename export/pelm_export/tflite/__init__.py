"""Edits TFLite files, and converts them to and from ONNX. It needs only LiteRT's schema, and no TensorFlow."""
