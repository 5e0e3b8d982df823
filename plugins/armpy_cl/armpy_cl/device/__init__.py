"""Drivers, programs, memory and launches: all that talks to pyopencl."""
