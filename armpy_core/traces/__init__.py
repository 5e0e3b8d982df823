"""Keeps the graphs that an ONNX model's stages were lowered and simplified to, which are called traces.

A later plan starts from one, in this process or another, and the model is read only when no trace fits.
Traces serve only the code that wrote them, so their form is no stored format.
"""
