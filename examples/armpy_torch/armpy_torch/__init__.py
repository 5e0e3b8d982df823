"""An armpy backend on PyTorch. It is found through its entry point."""
