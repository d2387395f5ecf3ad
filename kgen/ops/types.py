"""The types in the signatures of public names."""

from collections.abc import Buffer, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


# A tensor's type does not tell on which device it is, so a result from one is typed as for the CPU.
HostArray = Array | np.generic | SupportsDLPack | Buffer
AnyArray = HostArray | CudaArray
Numbers = HostArray | float | Sequence[float]
DTypeLike = object  # a name, or a type of NumPy's or PyTorch's
Out = TypeVar("Out", bound=AnyArray)
