"""An armpy backend for a simulated int8 accelerator. There is no hardware behind it, only NumPy."""
