"""Unsupervised discovery of implicit gender bias in comments (Field and Tsvetkov 2020)."""
