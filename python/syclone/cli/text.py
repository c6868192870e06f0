"""Showing text that came from a user's file."""


def printable(text: str) -> str:
    """Keeps a name from a model file from steering the terminal."""
    return text if text.isprintable() else repr(text)
