"""Reads two stored studies or dataset versions, and compares them. Nothing is written."""
