"""Components of `extract`: sentence splitting, subject parsing, title matching and gender."""
