"""ONNX's operators as lowerings, one family a file. `families` lists them."""
