"""Fused expressions on a GPU against a copy, PyTorch and torch.compile."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

import kgen
from benchmarks.expressions import LISTED, Formula, in_torch
from benchmarks.gpu import bench
from benchmarks.gpu.race import Peer, Race


def _race(race: Race, formula: Formula) -> None:
    shape = (max(1, bench.TENSOR_BYTES // (4 * prod(formula.shape))), *formula.shape)
    inputs = [
        bench.filled(shape if x.ndim > 1 else x.shape, x.dtype.name) for x in formula.arguments.values()
    ]
    out, fused = bench.empty(shape, "float32"), kgen.fuse(formula.function(np, erf=kgen.erf))
    run = partial(fused, *inputs, out=out)
    run()
    on_the_cpu = fused(*(bench.last_image(x) if len(x.shape) > 1 else x.get() for x in inputs))
    assert np.allclose(bench.last_image(out), on_the_cpu, atol=1e-6), f"{formula.name} is wrong"
    peers: dict[str, Peer] = {}
    if torch := race.torch:
        result, *tensors = map(race.tensor, (out, *inputs))
        eager = in_torch(torch, formula)
        peers["PyTorch"] = partial(eager, result, *tensors)
        if not bench.IS_REHEARSAL:
            torch.compiler.reset()
            compiled = torch.compile(lambda *rest: eager(torch.empty_like(result), *rest), dynamic=False)
            peers["torch.compile"] = partial(compiled, *tensors)
    race.report(formula.name, run, sum(x.nbytes for x in (out, *inputs)), peers)


def main() -> None:
    race = Race()
    for formula in LISTED:
        if not formula.form.reduces:
            _race(race, replace(formula, shape=formula.shape[-2:]) if bench.IS_REHEARSAL else formula)


if __name__ == "__main__":
    main()
