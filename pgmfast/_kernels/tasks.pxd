cdef enum Task:  # as pgmfast.inference.tasks.Task
    EVIDENCE, MARGINALS, COUNTS, GRADIENT, JOINT, BEST, DRAW
