"""Unrolls the plan for a whole model into the flat instructions that `lanes` runs."""
cimport cython
from libc.math cimport INFINITY

from pgmfast._kernels.arena cimport release, take, take_doubles, take_ints
from pgmfast._kernels.ordering cimport KEPT, MAXIMISED, SUMMED, Orderer
from pgmfast._kernels.plan cimport Axis, Step, Tensor, extend_offsets, make_plan
from pgmfast._kernels.tasks cimport BEST, COUNTS, JOINT

cdef enum:
    RESCALE_EVERY = 128  # leaves; small models never need it


@cython.final
cdef class Program:
    """The plan over `variables` and `factors`, or, if it would pass `most_products`, infinite `n_products`."""

    def __cinit__(
        self, Topology graph, variables, factors, int task, targets, double effort, double most_products
    ):
        self.graph, self.task, self.n_products = graph, task, INFINITY
        pose(self, variables, factors, targets)
        cdef int* order = take_ints(&self.arena, self.problem.n_variables)
        cdef Orderer orderer = Orderer()
        cdef double cost
        with nogil:
            cost = orderer.choose(&self.problem, 0, order)
            if cost < 100 * most_products:
                cost = orderer.choose(&self.problem, min(effort, most_products / cost), order)
            if cost < most_products:
                make_plan(&self.plan, &self.arena, &self.problem, order, 0, RESCALE_EVERY)
                self.n_products = self.plan.work * (3 if task == COUNTS else 1)
                self.n_parameters = self.plan.tensors[self.plan.unit].at
                self.n_cells = self.plan.forward_cells  # near enough to judge by, until `unroll` counts them

    def __dealloc__(self):
        release(&self.arena)

    def unroll(self):
        """Write the instructions, once the program is known to be worth running."""
        if self.n_instructions:
            return
        cdef int* at = take_ints(&self.arena, self.plan.unit + 1 + self.plan.n_steps)
        cdef int* adjoint_at = take_ints(&self.arena, self.plan.unit + 1 + self.plan.n_steps)
        cdef int* rescaled = take_ints(&self.arena, self.plan.n_steps + 1)
        self.instructions = <Instruction*> take(&self.arena, (5 * self.plan.n_steps + 2) * sizeof(Instruction))
        list_parameters(self, at)
        write_forward(self, at, rescaled)
        self.n_forward = self.n_instructions
        if self.task == COUNTS:
            write_backward(self, at, adjoint_at, rescaled)


cdef int pose(Program program, variables, factors, targets) except -1:
    cdef Arena* arena = &program.arena
    cdef Topology graph = program.graph
    cdef Problem* problem = &program.problem
    cdef int i, v, factor, n = len(variables), m = len(factors), n_entries = 0
    cdef int* local = take_ints(arena, graph.n_variables)
    cdef int64_t entry
    problem[0] = Problem(
        n, take_ints(arena, n), take_ints(arena, n), m, take_ints(arena, m + 1),
        take_ints(arena, graph.scope_starts[graph.n_factors]),
    )
    program.variables, program.factors = take_ints(arena, n), take_ints(arena, m)
    for i, v in enumerate(variables):
        local[v], program.variables[i], problem.sizes[i] = i, v, graph.cards[v]
        problem.stages[i] = MAXIMISED if program.task == BEST and targets is None else SUMMED
    for v in targets or ():
        problem.stages[local[v]] = KEPT if program.task == JOINT else MAXIMISED
    problem.starts[0] = 0
    for i, factor in enumerate(factors):
        for entry in range(graph.scope_starts[factor], graph.scope_starts[factor + 1]):
            v = graph.scope_variables[entry]
            if graph.cards[v] > 1:
                problem.variables[n_entries], n_entries = local[v], n_entries + 1
        program.factors[i], problem.starts[i + 1] = factor, n_entries
    return 0


cdef inline bint is_parameter(Program program, int tensor) noexcept:
    return program.problem.n_variables <= tensor <= program.plan.unit


cdef int list_parameters(Program program, int* at) except -1:
    """Number the tables' cells in the plan's layout, apart from the cells that differ by row."""
    cdef Topology graph = program.graph
    cdef const Tensor* leaf
    cdef int tensor, axis, factor, n = program.problem.n_variables
    cdef int64_t entry, length
    program.n_cells = program.n_parameters = 0
    for tensor in range(program.plan.unit + 1 + program.plan.n_steps):
        if is_parameter(program, tensor):
            at[tensor] = program.n_parameters
            program.n_parameters += program.plan.tensors[tensor].size
        else:
            at[tensor] = program.n_cells
            program.n_cells += program.plan.tensors[tensor].size
    program.n_parameters -= 1  # the unit comes last, and is no cell of the graph
    program.sources = <int64_t*> take(&program.arena, program.n_parameters * 8)
    for tensor in range(n, program.plan.unit):
        leaf, factor, length = &program.plan.tensors[tensor], program.factors[tensor - n], 1
        program.sources[at[tensor]] = graph.table_starts[factor]
        for axis in range(leaf.rank - 1, -1, -1):
            entry = graph.scope_starts[factor]
            while graph.scope_variables[entry] != program.variables[program.plan.order[leaf.scope[axis]]]:
                entry += 1
            length = extend_offsets(
                program.sources + at[tensor], length, graph.cards[graph.scope_variables[entry]], graph.strides[entry]
            )
    return 0


cdef int write_forward(Program program, const int* at, int* rescaled) except -1:
    """Each step, and a rescaling after those that ask for one and at the root."""
    cdef Plan* plan = &program.plan
    cdef int n_tensors = plan.unit + 1 + plan.n_steps, i, result, left, right, last
    cdef double* growth = take_doubles(&program.arena, n_tensors)
    cdef int* below = take_ints(&program.arena, n_tensors)  # the nearest rescalings under a tensor, as a list
    cdef const Step* step
    program.rescalings = <Rescaling*> take(&program.arena, (plan.n_steps + 1) * sizeof(Rescaling))
    for i in range(n_tensors):
        growth[i], below[i] = 1, -1
    for i in range(plan.n_steps):
        step = &plan.steps[i]
        result, left, right = step.tensors[0], step.tensors[1], step.tensors[2]
        write_product(program, step, 0, at[result], at[left], at[right])
        growth[result] = min(growth[left] * growth[right] * step.n_terms, 1e100)
        below[result] = last = below[left]
        if last < 0:
            below[result] = below[right]
        else:
            while program.rescalings[last].sibling >= 0:
                last = program.rescalings[last].sibling
            program.rescalings[last].sibling = below[right]
        rescaled[i] = -1
        if step.rescale or result == plan.root:
            rescaled[i] = add_rescaling(program, at, result, growth[result], below[result])
            growth[result], below[result] = 1, rescaled[i]
    if plan.root <= plan.unit:  # a lone kept variable
        add_rescaling(program, at, plan.root, 1, -1)
    program.root, program.root_size = at[plan.root], plan.tensors[plan.root].size
    return 0


cdef int add_rescaling(Program program, const int* at, int tensor, double growth, int first_child) noexcept:
    program.rescalings[program.n_rescalings] = Rescaling(growth, first_child, -1)
    write_rescale(program, program.n_rescalings, at[tensor], tensor)
    program.n_rescalings += 1
    return program.n_rescalings - 1


cdef void write_rescale(Program program, int rescaling, int out, int tensor) noexcept:
    cdef Instruction* instruction = &program.instructions[program.n_instructions]
    instruction.kind, instruction.n_terms = RESCALE, rescaling
    instruction.out, instruction.n_out = out, program.plan.tensors[tensor].size
    program.n_instructions += 1


cdef int write_backward(Program program, const int* at, int* adjoint_at, const int* rescaled) except -1:
    """The chain rule. Variables' leaves need no derivative, and the last one made overwrites its tensor."""
    cdef Plan* plan = &program.plan
    cdef const Step* step
    cdef int i, role, first, result, tensor, other
    program.root_adjoint = adjoint_at[plan.root] = at[plan.root]
    for i in range(plan.n_steps - 1, -1, -1):
        step = &plan.steps[i]
        result = step.tensors[0]
        if rescaled[i] >= 0:
            write_rescale(program, rescaled[i], adjoint_at[result], result)
        first = 1 if is_parameter(program, step.tensors[1]) else 2
        for role in (first, 3 - first):
            tensor, other = step.tensors[role], step.tensors[3 - role]
            if tensor < program.problem.n_variables or tensor == plan.unit:
                continue
            adjoint_at[tensor] = at[tensor]
            if role == first and tensor > plan.unit and other > plan.unit:
                adjoint_at[tensor] = program.n_cells
                program.n_cells += plan.tensors[tensor].size
            write_product(program, step, role, adjoint_at[tensor], adjoint_at[result], at[other])
    return 0


cdef int write_product(Program program, const Step* step, int target, int out, int left_at, int right_at) except -1:
    """List the products for each cell of the step's result (target 0) or of an operand's derivative."""
    cdef Instruction* instruction = &program.instructions[program.n_instructions]
    cdef int roles[2]
    cdef int side, own, i
    cdef int64_t j, n, n_products = program.plan.tensors[step.tensors[0]].size * step.n_terms
    cdef const Axis* axis
    cdef int* cells
    program.n_instructions += 1
    roles[0], roles[1] = target == 0, 1 if target == 2 else 2
    if is_parameter(program, step.tensors[roles[1]]):  # a lone table goes on the left
        roles[0], roles[1], left_at, right_at = roles[1], roles[0], right_at, left_at
    instruction.kind = TO_COUNTS if is_parameter(program, step.tensors[target]) else 0
    instruction.maximise, instruction.out, instruction.tensors[0] = step.maximise, out, step.tensors[target]
    instruction.n_out = program.plan.tensors[step.tensors[target]].size
    instruction.n_terms = n_products // instruction.n_out
    instruction.starts[0], instruction.starts[1] = left_at, right_at
    instruction.cells = take_ints(&program.arena, 2 * n_products)
    for side in range(2):
        instruction.tensors[1 + side] = step.tensors[roles[side]]
        instruction.kind |= is_parameter(program, step.tensors[roles[side]]) << side
        cells, n = instruction.cells + side, 1
        cells[0] = instruction.starts[side]
        for own in range(2):  # the summed axes run fastest
            for i in range(step.n_axes - 1, -1, -1):
                axis = &step.axes[i]
                if (axis.stride[target] != 0) == own:
                    for j in range(n, n * axis.size):
                        cells[2 * j] = cells[2 * (j - n)] + axis.stride[roles[side]]
                    n *= axis.size
    return 0
