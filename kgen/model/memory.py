"""Places a graph's values in one arena, where those that do not live at the same time share room."""

from dataclasses import dataclass

from kgen.model.graph import Graph, Value

ALIGNMENT = 64


@dataclass(frozen=True)
class Arena:
    size: int
    offsets: dict[Value, int]  # of the values that lie in it
    outside: dict[Value, Value]  # for each other value, the input, output or constant whose memory it is


def plan_arena(graph: Graph, sizes: dict[Value, int]) -> Arena:
    """`sizes` has the bytes of each value."""
    owners = graph.owners()
    ports = {owners.get(port, port): port for port in (*graph.inputs, *graph.outputs)}
    ports |= {value: value for value in owners if value.constant is not None}
    last_use: dict[Value, int] = {}
    for index, node in enumerate(graph.nodes):
        last_use |= dict.fromkeys((owners[value] for value in (*node.inputs, node.output)), index)

    offsets: dict[Value, int] = {}
    living: list[Value] = []
    size = ALIGNMENT
    for index, node in enumerate(graph.nodes):
        value = owners[node.output]
        if value in ports or value in offsets:
            continue
        # The lowest gap that fits, which is also the one most likely to be in cache.
        living = sorted((other for other in living if last_use[other] >= index), key=offsets.__getitem__)
        start = 0
        for other in living:
            if start + sizes[value] <= offsets[other]:
                break
            start = offsets[other] + sizes[other] + -sizes[other] % ALIGNMENT
        offsets[value] = start
        living.append(value)
        size = max(size, start + sizes[value])
    return Arena(
        size,
        {value: offsets[owner] for value, owner in owners.items() if owner in offsets},
        {value: ports[owner] for value, owner in owners.items() if owner in ports},
    )
