# instruction sets: all
"""The product of two tensors, summed or maximised onto a third.

The fastest axes form a block that vector loops run over. An operand that has only some of the block's axes
is first spread out over it, and a result that has only some is folded from it.
"""
from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from pgmfast._kernels.helpers cimport pf_exp, pf_log
from pgmfast._kernels.plan cimport Axis, extend_offsets

cdef enum:
    MAX_AXES = 64    # each has two states or more, and plans are far below 2^63 cells
    USUAL_BLOCK = 512
    MAX_BLOCK = 2048  # for a single axis that no smaller number divides
    TINY = 48        # up to this many products, plain loops beat any preparation
    OUT = 0
    LEFT = 1
    RIGHT = 2


cdef struct Loops:
    int n
    Axis axes[MAX_AXES]  # slowest first, with strides for OUT, LEFT and RIGHT
    int64_t index[MAX_AXES]

cdef struct Block:
    int length
    int extent[3]            # each tensor's own cells within the block
    int cell[3][MAX_BLOCK]   # an operand's cell at each place; for OUT, the places in folding order
    const double* held[3]    # what `spread` now holds
    double spread[3][MAX_BLOCK]


cdef void contract(const Contraction* job, int part, int n_parts) noexcept nogil:
    """Compute one of `n_parts` disjoint parts of the target."""
    cdef int roles[3]
    cdef Axis axes[MAX_AXES]
    cdef int i, role, n = job.step.n_axes
    cdef double* out = job.data[job.target]
    roles[OUT], roles[LEFT], roles[RIGHT] = job.target, job.target == 0, 1 if job.target == 2 else 2
    for i in range(n):
        axes[i].size = job.step.axes[i].size
        for role in range(3):
            axes[i].stride[role] = job.step.axes[i].stride[roles[role]]
    if job.semiring == SUM_PRODUCT and job.work <= TINY:
        for i in range(job.target_size):
            out[i] = 0
        contract_tiny(axes, n, out, job.data[roles[LEFT]], job.data[roles[RIGHT]])
    else:
        contract_blocks(job, axes, out, job.data[roles[LEFT]], job.data[roles[RIGHT]], part, n_parts)


cdef void contract_tiny(const Axis* axes, int n, double* out, const double* a, const double* b) noexcept nogil:
    cdef Axis outer, inner
    cdef int64_t j
    if n == 0:
        out[0] += a[0] * b[0]
        return
    outer = axes[0]
    if n > 2:
        for _ in range(outer.size):
            contract_tiny(axes + 1, n - 1, out, a, b)
            out, a, b = out + outer.stride[OUT], a + outer.stride[LEFT], b + outer.stride[RIGHT]
        return
    inner = axes[n - 1]
    for _ in range(outer.size if n == 2 else 1):
        for j in range(inner.size):
            out[j * inner.stride[OUT]] += a[j * inner.stride[LEFT]] * b[j * inner.stride[RIGHT]]
        out, a, b = out + outer.stride[OUT], a + outer.stride[LEFT], b + outer.stride[RIGHT]


cdef void contract_blocks(
    const Contraction* job, Axis* axes, double* out, const double* a, const double* b, int part, int n_parts
) noexcept nogil:
    cdef Block block
    cdef Loops kept, summed
    cdef int64_t at[3]
    cdef int64_t n_kept = 1, n_summed = 1, first, rest, term
    cdef int i, role
    kept.n = summed.n = 0
    for i in range(lay_out_block(&block, axes, job.step.n_axes, job.work, job.target_size)):
        if axes[i].stride[OUT]:
            n_kept *= add_loop(&kept, &axes[i])
        else:
            n_summed *= add_loop(&summed, &axes[i])
    first = rest = n_kept * part // n_parts
    at[OUT] = at[LEFT] = at[RIGHT] = 0
    for i in range(kept.n - 1, -1, -1):
        if rest:
            kept.index[i], rest = rest % kept.axes[i].size, rest // kept.axes[i].size
            for role in range(3):
                at[role] += kept.index[i] * kept.axes[i].stride[role]
    cdef bint folds = block.extent[OUT] < block.length
    cdef double* total = block.spread[OUT]
    for _ in range(n_kept * (part + 1) // n_parts - first):
        if not folds:
            total = out + at[OUT]
        for term in range(n_summed):
            accumulate(&block, job.semiring, term == 0, total, a + at[LEFT], b + at[RIGHT])
            advance(&summed, at)
        if folds:
            fold(&block, job.semiring, out + at[OUT])
        advance(&kept, at)


cdef inline int64_t add_loop(Loops* loops, const Axis* axis) noexcept nogil:
    loops.axes[loops.n], loops.index[loops.n] = axis[0], 0
    loops.n += 1
    return axis.size


cdef inline void advance(Loops* loops, int64_t* at) noexcept nogil:
    """An odometer. After its last position it is back at its first."""
    cdef int i = loops.n - 1, role
    while i >= 0:
        loops.index[i] += 1
        if loops.index[i] < loops.axes[i].size:
            for role in range(3):
                at[role] += loops.axes[i].stride[role]
            return
        loops.index[i] = 0
        for role in range(3):
            at[role] -= (loops.axes[i].size - 1) * loops.axes[i].stride[role]
        i -= 1


cdef int lay_out_block(Block* block, Axis* axes, int n, int64_t work, int64_t out_size) noexcept nogil:
    """Choose the cheapest block and take it out of `axes`; return how many axes are left outside it."""
    cdef int extent[3]
    cdef int i, role, length = 1, size, n_outside = n, outermost_size = 1
    cdef double cycles, best = INFINITY
    for role in range(3):
        block.extent[role] = extent[role] = 1
        block.held[role] = NULL
    block.length = 1
    for i in range(n - 1, -1, -1):
        size = divisor(axes[i].size, USUAL_BLOCK // length)
        if length == 1 and size < 16 and axes[i].size <= MAX_BLOCK:
            size = axes[i].size
        length *= size
        for role in range(3):
            extent[role] *= size if axes[i].stride[role] else 1
        cycles = 20.0 / length + 4.0 * length / work  # for each product: loop overhead and preparation
        cycles += (1 < extent[LEFT] < length) + (1 < extent[RIGHT] < length)
        if extent[OUT] < length:
            cycles += (0.3 if extent[OUT] == 1 else 1.5) * out_size / extent[OUT] * length / work
        if cycles < best:
            best, n_outside, outermost_size, block.length = cycles, i, size, length
            memcpy(block.extent, extent, sizeof(extent))
        if size < axes[i].size:
            break
    if n_outside == n:
        block.cell[LEFT][0] = block.cell[RIGHT][0] = 0
        return n
    cdef Axis whole = axes[n_outside]
    axes[n_outside].size = outermost_size
    number_cells(block, axes + n_outside, n - n_outside)
    if outermost_size == whole.size:
        return n_outside
    axes[n_outside].size = whole.size // outermost_size
    for role in range(3):
        axes[n_outside].stride[role] *= outermost_size
    return n_outside + 1


cdef inline int divisor(int64_t size, int limit) noexcept nogil:
    """The largest divisor of `size` that is at most `limit`, or else 1."""
    if size <= limit:
        return size
    while limit > 1 and size % limit:
        limit -= 1
    return max(limit, 1)


cdef void number_cells(Block* block, const Axis* axes, int n_axes) noexcept nogil:
    cdef int i, role, n, stride, own
    for role in range(LEFT, RIGHT + 1):
        if 1 < block.extent[role] < block.length:
            block.cell[role][0], n = 0, 1
            for i in range(n_axes - 1, -1, -1):
                n = extend_offsets(&block.cell[role][0], n, axes[i].size, axes[i].stride[role])
    if block.extent[OUT] < block.length:  # its own axes run fastest, then those to fold away
        block.cell[OUT][0], n = 0, 1
        for own in range(1, -1, -1):
            stride = 1
            for i in range(n_axes - 1, -1, -1):
                if (axes[i].stride[OUT] != 0) == own:
                    n = extend_offsets(&block.cell[OUT][0], n, axes[i].size, stride)
                stride *= axes[i].size


cdef inline const double* spread(Block* block, int role, const double* values) noexcept nogil:
    """An operand with a value for every place in the block."""
    cdef double* wide = block.spread[role]
    cdef const int* cell = block.cell[role]
    cdef int i
    if block.extent[role] == block.length:
        return values
    if block.held[role] != values:
        block.held[role] = values
        if block.extent[role] == 1:
            for i in range(block.length):
                wide[i] = values[0]
        else:
            for i in range(block.length):
                wide[i] = values[cell[i]]
    return wide


cdef inline void accumulate(
    Block* block, Semiring semiring, bint first, double* total, const double* a, const double* b
) noexcept nogil:
    cdef int i, n = block.length
    cdef double factor
    if semiring == SUM_PRODUCT and (block.extent[LEFT] == 1 or block.extent[RIGHT] == 1):
        if block.extent[RIGHT] == 1:
            factor, a = b[0], spread(block, LEFT, a)
        else:
            factor, a = a[0], spread(block, RIGHT, b)
        if first:
            for i in range(n):
                total[i] = factor * a[i]
        elif factor != 0:
            for i in range(n):
                total[i] += factor * a[i]
        return
    a, b = spread(block, LEFT, a), spread(block, RIGHT, b)
    if semiring in (SUM_PRODUCT, MAX_PRODUCT) and first:
        for i in range(n):
            total[i] = a[i] * b[i]
    elif semiring == SUM_PRODUCT:
        for i in range(n):
            total[i] += a[i] * b[i]
    elif semiring == MAX_PRODUCT:
        for i in range(n):
            total[i] = max(total[i], a[i] * b[i])
    elif first:
        for i in range(n):
            total[i] = a[i] + b[i]
    elif semiring == LOG_MAX:
        for i in range(n):
            total[i] = max(total[i], a[i] + b[i])
    else:
        for i in range(n):
            total[i] = log_add(total[i], a[i] + b[i])


cdef inline double log_add(double x, double y) noexcept nogil:
    cdef double high = max(x, y)
    return high + pf_log(1 + pf_exp(-fabs(x - y) if high > -INFINITY else 0))


cdef inline void fold(Block* block, Semiring semiring, double* out) noexcept nogil:
    cdef const double* total = block.spread[OUT]
    cdef const int* cell = block.cell[OUT]
    cdef int i, n = block.extent[OUT]
    if semiring == SUM_PRODUCT and n == 1:
        out[0] = add_up(total, block.length)
        return
    for i in range(n):
        out[i] = total[cell[i]]
    for _ in range(block.length // n - 1):
        cell += n
        if semiring == SUM_PRODUCT:
            for i in range(n):
                out[i] += total[cell[i]]
        elif semiring in (MAX_PRODUCT, LOG_MAX):
            for i in range(n):
                out[i] = max(out[i], total[cell[i]])
        else:
            for i in range(n):
                out[i] = log_add(out[i], total[cell[i]])


cdef inline double add_up(const double* values, int n) noexcept nogil:
    cdef double parts[8]
    cdef int i, j
    for j in range(8):
        parts[j] = 0
    for i in range(n // 8):
        for j in range(8):
            parts[j] += values[8 * i + j]
    cdef double total = ((parts[0] + parts[4]) + (parts[2] + parts[6])) + (
        (parts[1] + parts[5]) + (parts[3] + parts[7])
    )
    for i in range(n & ~7, n):
        total += values[i]
    return total


cdef double largest(const double* values, int64_t n) noexcept nogil:
    """The largest of values that are not negative: their bits order as integers do, which vectorises."""
    cdef int64_t i, bits, best = 0
    cdef double result
    for i in range(n):
        memcpy(&bits, values + i, 8)
        best = max(best, bits)
    memcpy(&result, &best, 8)
    return result


cdef void scale(double* values, int64_t n, double factor) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        values[i] *= factor
