"""Measure what a GPU setting costs, and publish an answer that a sceptic can re-check."""

__version__ = "0.1.0"
