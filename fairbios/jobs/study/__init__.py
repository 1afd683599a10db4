"""The jobs of a study's encode, fit and evaluate stages, and their planning."""
