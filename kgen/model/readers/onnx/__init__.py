"""Reads ONNX. Only this package imports the onnx package, and only when a model is loaded."""

from kgen.model.readers.onnx.graph import read_graph
from kgen.model.readers.onnx.parse import parse_node, read_file

__all__ = ["parse_node", "read_file", "read_graph"]
