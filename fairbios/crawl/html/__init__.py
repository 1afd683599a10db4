"""Decode crawl records into pages, and split pages into lines of text."""
