"""The default of the argument `precision`."""


class Unnamed(str):
    """A value that the caller did not choose, so that a saved network's, or that of `install`, goes first."""


FLOAT32: str = Unnamed("float32")
