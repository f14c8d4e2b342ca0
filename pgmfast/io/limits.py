"""The most that a file may declare. Past these it is refused before anything is allocated."""

MAX_STATES = 2**20  # of one variable
MAX_AXES = 64  # of one table: NumPy's own limit
MAX_DEPTH = 100  # of nested XML elements
MAX_IMPLIED = 2**22  # states or cells in a file beyond one per character, as a default row can declare
