"""Reads ONNX: `file` decodes it, `translator` turns its nodes into calls, and `operators` lowers them.

Nothing is imported here, since a stored trace needs only the few modules whose functions it names.
"""
