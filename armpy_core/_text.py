"""Makes text from a model safe to show."""


def printable(text: str) -> str:
    """`text` on one line, with escapes in place of control characters and other invisible ones."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
