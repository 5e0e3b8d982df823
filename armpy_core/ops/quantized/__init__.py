"""Quantized layers, and the integer arithmetic that they stand for."""
