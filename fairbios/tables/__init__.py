"""Readers for user-supplied tables, and writers for exported ones."""
