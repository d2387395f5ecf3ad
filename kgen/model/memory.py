"""Places a program's tensors in one arena, where those that do not live at the same time share room."""

from dataclasses import dataclass

from kgen.model.program import Buffer, Program

ALIGNMENT = 64


@dataclass(frozen=True)
class Arena:
    offsets: dict[Buffer, int]
    size: int


def plan_arena(program: Program) -> Arena:
    """The input, the outputs and constants lie outside it."""
    outside = {program.input.buffer, *(output.buffer for output in program.outputs)}
    last_use: dict[Buffer, int] = {}
    for index, step in enumerate(program.steps):
        last_use |= dict.fromkeys((tensor.buffer for tensor in (*step.inputs, step.output)), index)

    offsets: dict[Buffer, int] = {}
    living: list[Buffer] = []
    size = ALIGNMENT
    for index, step in enumerate(program.steps):
        buffer = step.output.buffer
        if buffer in outside or buffer in offsets:
            continue
        # The lowest gap that fits, which is also the one most likely to be in cache.
        living = sorted((other for other in living if last_use[other] >= index), key=offsets.__getitem__)
        start = 0
        for other in living:
            if start + buffer.size <= offsets[other]:
                break
            start = offsets[other] + other.size + -other.size % ALIGNMENT
        offsets[buffer] = start
        living.append(buffer)
        size = max(size, start + buffer.size)
    return Arena(offsets, size)
