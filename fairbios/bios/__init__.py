"""From candidate paragraphs to a dataset of biographies."""
