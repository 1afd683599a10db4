"""Fixed systems: classifiers, language models, endpoints and functions that are not trained."""
