"""The groups of labelled texts: identity terms, label values, and their rewriting."""
