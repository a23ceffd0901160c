"""Internal. One rank from its claim to its end. Start with `runner`."""
