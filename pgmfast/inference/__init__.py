"""Exact and approximate inference over factors, in integers and arrays only."""
