"""Whole models: from an ONNX file to a list of kernel calls, which runs here or is written out as C."""
