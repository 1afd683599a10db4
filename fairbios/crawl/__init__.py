"""Resolve sources to crawl files, download them, and scan them for candidate paragraphs."""
