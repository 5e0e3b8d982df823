"""From a model to results. docs/architecture.md has the words, and follows a model through these files."""
