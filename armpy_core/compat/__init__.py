"""The interfaces of other runtimes, on top of armpy."""
