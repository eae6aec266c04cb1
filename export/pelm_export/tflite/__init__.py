"""TFLite files: editing them, and converting to and from ONNX. Only LiteRT's schema is needed, not TensorFlow."""
