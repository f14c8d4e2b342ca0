"""Statistics, EM, scores and searches, and the estimators over them."""
