"""Learning Markov networks and Ising models: parameters and graphs, with or without blanks."""
