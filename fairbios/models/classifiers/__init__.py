"""The built-in classifiers: `bow`, `gru`, heads on frozen vectors, and fine-tuning."""
