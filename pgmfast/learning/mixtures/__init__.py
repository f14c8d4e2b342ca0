"""Models with hidden variables, fitted by EM.

An estimator (`estimator.py` and one file per model) reads the data and presents the results. Under it, a
`HiddenModel` (`model.py`) does EM's arithmetic on blocks of rows: `Sources`, or a `Mixture` of `Family`
objects that each describe some of the columns.
"""
