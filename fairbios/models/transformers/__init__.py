"""Loading of Hugging Face transformers, and batched inference with them."""
