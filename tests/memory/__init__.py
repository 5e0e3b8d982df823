"""A package, so that `memory` means this folder and not benchmarks/memory.py."""
