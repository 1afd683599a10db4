"""Text encoders and classifiers. This package requires only torch, transformers and numpy."""
