"""Turns an elimination order into a tree of products of two tensors.

Every pass of exact inference walks this tree. Forwards it gives the probability of the evidence; backwards,
by the chain rule, the derivative for every leaf, and so all marginals with no division; and traced from the
root, a most probable or a sampled state.
"""
from libc.stdlib cimport qsort

from pgmfast._kernels.arena cimport take, take_ints
from pgmfast._kernels.ordering cimport KEPT, MAXIMISED, SUMMED

cdef enum:
    FEW = 8  # among this many tensors, every pair is considered
    REUSED_SIZE = 2048


cdef struct Builder:
    Plan* plan
    Arena* arena
    int* sizes      # these three are by position in the order
    int* stages
    int* holders    # the number of unused tensors that have the variable
    int* first      # each position's bucket, as a linked list; the last bucket holds what is left over
    int* next
    int n_variables
    int stage
    int rescale_every

cdef struct Place:
    int64_t at
    int64_t size
    int holder      # the tensor that is there, or -1

cdef struct Sized:
    int64_t size
    int tensor


cdef int make_plan(
    Plan* plan, Arena* arena, const Problem* problem, const int* order, double cost, int rescale_every
) except -1 nogil:
    cdef int n = problem.n_variables, n_leaves = n + problem.n_scopes, position, count, tensor
    cdef int most_steps = n_leaves + n + 1
    cdef Builder builder
    plan[0] = Plan(NULL, n_leaves, 0, order, 0, NULL, 0, 0, 0, 1, 0)
    plan.tensors = <Tensor*> take(arena, (n_leaves + 1 + most_steps) * sizeof(Tensor))
    plan.steps = <Step*> take(arena, most_steps * sizeof(Step))
    builder = Builder(
        plan, arena, take_ints(arena, n), take_ints(arena, n), take_ints(arena, n), take_ints(arena, n + 1),
        take_ints(arena, n_leaves + 1 + most_steps), n, SUMMED, rescale_every,
    )
    make_leaves(&builder, problem, order)
    fill_buckets(&builder, problem, cost)
    cdef Sized* bucket = <Sized*> take(arena, (2 * n_leaves + 2) * sizeof(Sized))
    for position in range(n + 1):
        count, tensor = 0, builder.first[position]
        while tensor >= 0:
            bucket[count] = Sized(plan.tensors[tensor].size, tensor)
            count, tensor = count + 1, builder.next[tensor]
        if position == n:
            builder.stage = -1
            plan.root = multiply_all(&builder, bucket, count) if count else plan.unit
        elif count:
            builder.stage = builder.stages[position]
            tensor = multiply_all(&builder, bucket, count) if count > 1 else (
                multiply(&builder, bucket[0].tensor, plan.unit)
            )
            put_in_bucket(&builder, tensor)
    place_adjoints(plan)
    return 0


cdef int make_leaves(Builder* builder, const Problem* problem, const int* order) except -1 nogil:
    cdef int n = problem.n_variables, i, j, k, rank, moved
    cdef int* position = take_ints(builder.arena, n)
    cdef int* scope = take_ints(builder.arena, problem.starts[problem.n_scopes])
    for i in range(n):
        position[order[i]] = i
        builder.sizes[i], builder.stages[i] = problem.sizes[order[i]], problem.stages[order[i]]
        builder.holders[i], builder.first[i] = 1, -1
    builder.first[n] = -1
    for i in range(n):
        define(builder, i, position + i, 1, 1)
    for i in range(problem.n_scopes):
        rank = problem.starts[i + 1] - problem.starts[i]
        for j in range(rank):  # an insertion sort
            moved, k = position[problem.variables[problem.starts[i] + j]], j
            builder.holders[moved] += 1
            while k and scope[k - 1] > moved:
                scope[k] = scope[k - 1]
                k -= 1
            scope[k] = moved
        define(builder, n + i, scope, rank, 1)
        scope += rank
    define(builder, builder.plan.unit, scope, 0, 0)
    return 0


cdef inline void define(Builder* builder, int index, int* scope, int rank, int unscaled) noexcept nogil:
    cdef int64_t size = 1
    cdef int i
    for i in range(rank):
        size *= builder.sizes[scope[i]]
    builder.plan.tensors[index] = Tensor(scope, rank, unscaled, size, builder.plan.forward_cells, 0)
    builder.plan.forward_cells += size


cdef int fill_buckets(Builder* builder, const Problem* problem, double cost) except -1 nogil:
    """A variable's own leaf joins a negligible table now, if it can, rather than a large message later."""
    cdef int n = problem.n_variables, scope, i, v, tensor
    cdef int* joined = take_ints(builder.arena, n)
    for v in range(n):
        joined[v] = False
    for scope in range(problem.n_scopes):
        tensor = n + scope
        if 32.0 * n * builder.plan.tensors[tensor].size < cost:
            for i in range(problem.starts[scope], problem.starts[scope + 1]):
                v = problem.variables[i]
                if not joined[v]:
                    joined[v], tensor = True, multiply(builder, tensor, v)
        put_in_bucket(builder, tensor)
    for v in range(n):
        if not joined[v]:
            put_in_bucket(builder, v)
    return 0


cdef inline void put_in_bucket(Builder* builder, int index) noexcept nogil:
    cdef Tensor* tensor = &builder.plan.tensors[index]
    cdef int bucket = builder.n_variables
    if tensor.rank and builder.stages[tensor.scope[0]] != KEPT:
        bucket = tensor.scope[0]
    builder.next[index], builder.first[bucket] = builder.first[bucket], index


cdef int by_size(const void* left, const void* right) noexcept nogil:
    cdef const Sized* a = <const Sized*> left
    cdef const Sized* b = <const Sized*> right
    return a.tensor - b.tensor if a.size == b.size else 1 if a.size > b.size else -1


cdef int multiply_all(Builder* builder, Sized* bucket, int count) except -1 nogil:
    """Multiply a bucket's tensors, small ones first. `bucket` has room for as many again."""
    cdef int i, j, best_i, best_j, tensor
    cdef int64_t size, best
    if count > FEW:
        bucket = pair_smallest(builder, bucket, count)
        count = FEW
    while count > 1:
        best_i, best_j, best = 1, 0, -1
        for i in range(1, count if count > 2 else 0):
            for j in range(i):
                size = union_size(builder, bucket[i].tensor, bucket[j].tensor)
                if best < 0 or size < best:
                    best_i, best_j, best = i, j, size
        tensor = multiply(builder, bucket[best_i].tensor, bucket[best_j].tensor)
        count -= 1
        bucket[best_j].tensor, bucket[best_i] = tensor, bucket[count]
    return bucket[0].tensor


cdef Sized* pair_smallest(Builder* builder, Sized* bucket, int count) except NULL nogil:
    """Huffman's two queues, of the sorted tensors and of their products, until FEW are left."""
    cdef int heads[2]
    cdef int pair[2]
    cdef int i, side, end = count
    qsort(bucket, count, sizeof(Sized), by_size)
    heads[0], heads[1] = 0, count
    for _ in range(count - FEW):
        for i in range(2):
            side = heads[0] == count or (heads[1] < end and bucket[heads[1]].size < bucket[heads[0]].size)
            pair[i] = bucket[heads[side]].tensor
            heads[side] += 1
        i = multiply(builder, pair[0], pair[1])
        bucket[end] = Sized(builder.plan.tensors[i].size, i)
        end += 1
    for i in range(end - heads[1]):
        bucket[count + i] = bucket[heads[1] + i]
    return bucket + heads[0]


cdef inline int64_t union_size(Builder* builder, int left, int right) noexcept nogil:
    cdef Tensor* a = &builder.plan.tensors[left]
    cdef Tensor* b = &builder.plan.tensors[right]
    cdef int64_t size = a.size
    cdef int i = 0, j
    for j in range(b.rank):
        while i < a.rank and a.scope[i] < b.scope[j]:
            i += 1
        if i == a.rank or a.scope[i] != b.scope[j]:
            size *= builder.sizes[b.scope[j]]
    return size


cdef int multiply(Builder* builder, int left, int right) except -1 nogil:
    """Add a step, which also eliminates the variables of this stage that no other tensor has."""
    cdef Plan* plan = builder.plan
    if plan.tensors[left].size < plan.tensors[right].size:
        left, right = right, left
    cdef Tensor* a = &plan.tensors[left]
    cdef Tensor* b = &plan.tensors[right]
    cdef int room = a.rank + b.rank, i = a.rank - 1, j = b.rank - 1, rank = 0, n_axes = 0
    cdef Axis* axes_end = <Axis*> take(builder.arena, room * (sizeof(Axis) + sizeof(int))) + room
    cdef int* scope_end = <int*> axes_end + room
    cdef int64_t in_out = 1, in_a = 1, in_b = 1, n_terms = 1, size
    cdef int position, has_a, has_b, stays, pattern, last_pattern = -1
    cdef Axis* axis = NULL
    while i >= 0 or j >= 0:  # merge the scopes, fastest axis first
        position = max(a.scope[i] if i >= 0 else -1, b.scope[j] if j >= 0 else -1)
        has_a, has_b = i >= 0 and a.scope[i] == position, j >= 0 and b.scope[j] == position
        i, j, size = i - has_a, j - has_b, builder.sizes[position]
        builder.holders[position] -= has_a + has_b
        stays = builder.holders[position] > 0 or builder.stages[position] != builder.stage
        pattern = stays + 2 * has_a + 4 * has_b
        if pattern == last_pattern:  # neighbouring axes that the same tensors have are one long axis
            axis.size *= size
        elif size > 1:
            n_axes, last_pattern = n_axes + 1, pattern
            axis = axes_end - n_axes
            axis.size = size
            axis.stride[0], axis.stride[1], axis.stride[2] = in_out * stays, in_a * has_a, in_b * has_b
        in_a, in_b = in_a * size if has_a else in_a, in_b * size if has_b else in_b
        if stays:
            rank, in_out = rank + 1, in_out * size
            scope_end[-rank] = position
            builder.holders[position] += 1
        else:
            n_terms *= size
    cdef int result = plan.unit + 1 + plan.n_steps
    cdef Step* step = &plan.steps[plan.n_steps]
    step.tensors[0], step.tensors[1], step.tensors[2] = result, left, right
    step.n_axes, step.axes, step.n_terms = n_axes, axes_end - n_axes, n_terms
    step.maximise = builder.stage == MAXIMISED
    step.rescale = a.unscaled + b.unscaled >= builder.rescale_every
    define(builder, result, scope_end - rank, rank, 0 if step.rescale else a.unscaled + b.unscaled)
    plan.n_steps += 1
    plan.most_terms = max(plan.most_terms, n_terms)
    plan.work += <double> in_out * n_terms
    return result


cdef void place_adjoints(Plan* plan) noexcept nogil:
    """Going backwards, a derivative overwrites its tensor once the other operand's no longer needs that.

    So the smaller operand's is made first, elsewhere: if it is large, in a spare place, to be copied back.
    """
    cdef Tensor* tensor
    cdef int i
    cdef int64_t spare_size = 0
    plan.tensors[plan.root].adjoint_at = plan.forward_cells
    plan.spare_at = plan.forward_cells + plan.tensors[plan.root].size
    for i in range(plan.n_steps):
        tensor = &plan.tensors[plan.steps[i].tensors[1]]
        tensor.adjoint_at = tensor.at
        tensor = &plan.tensors[plan.steps[i].tensors[2]]
        if tensor.size >= REUSED_SIZE:
            tensor.adjoint_at, spare_size = tensor.at, max(spare_size, tensor.size)
        else:
            tensor.adjoint_at, plan.spare_at = plan.spare_at, plan.spare_at + tensor.size
    plan.total_cells = plan.spare_at + spare_size


cdef int reuse_cells(Plan* plan, Arena* arena) except -1 nogil:
    """For a plan that only runs forwards: put each large result in the smallest place that has come free."""
    cdef Place* places = <Place*> take(arena, plan.n_steps * sizeof(Place))
    cdef Tensor* result
    cdef int i, j, best, n_places = 0
    plan.forward_cells = plan.tensors[plan.unit].at + 1
    for i in range(plan.n_steps):
        result, best = &plan.tensors[plan.steps[i].tensors[0]], -1
        for j in range(n_places if result.size >= REUSED_SIZE else 0):
            if places[j].holder < 0 and result.size <= places[j].size and (
                best < 0 or places[j].size < places[best].size
            ):
                best = j
        if best < 0:
            result.at, plan.forward_cells = plan.forward_cells, plan.forward_cells + result.size
            if result.size >= REUSED_SIZE:
                places[n_places], n_places = Place(result.at, result.size, plan.steps[i].tensors[0]), n_places + 1
        else:
            result.at, places[best].holder = places[best].at, plan.steps[i].tensors[0]
        for j in range(n_places if plan.tensors[plan.steps[i].tensors[1]].size >= REUSED_SIZE else 0):
            if places[j].holder in (plan.steps[i].tensors[1], plan.steps[i].tensors[2]):
                places[j].holder = -1
    return 0
