"""The OpenCL backend of armpy. Nothing here is public: it is found through its entry point."""
