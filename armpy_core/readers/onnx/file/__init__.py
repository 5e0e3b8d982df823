"""Decodes an ONNX file into plain definitions, and leaves its weights where they are.

The onnx package is not used for this: importing it takes longer than all the rest of loading a small
model, and its parser holds every weight in memory.
"""
