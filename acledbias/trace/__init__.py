"""Tracing an encoder's answers back to the words of the note."""
