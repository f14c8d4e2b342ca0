"""Immutable, labelled models, thin over inference."""
