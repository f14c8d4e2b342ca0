"""Learning a Bayesian network's graph: a counter feeds a local score, whose cache feeds a search."""
