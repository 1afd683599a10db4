"""Text primitives shared by extraction and rewriting: words, word classes, names, pronouns."""
