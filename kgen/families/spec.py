"""What every family's spec has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Self

from kgen.families.axes import Axis, Choice, listing
from kgen.targets import CUDA, TARGET_NAMES

TARGET_AXIS = Choice(TARGET_NAMES)


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """Everything that is fixed when a kernel is generated.

    Specs that differ only in what the kernel learns at pack time share a symbol and a file.
    """

    family: ClassVar[str]
    interface: ClassVar[str]  # which C types and functions the kernel has: templates/interfaces
    functions: ClassVar[tuple[str, ...]] = ("run",)  # beside `call`, which all have
    input_count: ClassVar[int] = 1  # of the buffers of a call
    facts_header: ClassVar[str | None] = None  # with the type of `family_facts`, if it has those
    axes: ClassVar[Mapping[str, Axis]]
    has_cuda: ClassVar[bool] = False
    borrows_from: ClassVar[str | None] = None  # the family whose templates it has

    target: str

    def __post_init__(self) -> None:
        for key, axis in {"target": TARGET_AXIS, **self.axes}.items():
            object.__setattr__(self, key, axis.parse(key, getattr(self, key)))
        if not self.runs_on(self.target):
            raise ValueError(self.absence(self.target))

    @classmethod
    def runs_on(cls, target: str) -> bool:
        return target != CUDA or cls.has_cuda

    @classmethod
    def suits(cls, target: str, parameters: Mapping[str, Any]) -> bool:
        """Whether a matrix has a row for these on one of its targets."""
        return cls.runs_on(target)

    @classmethod
    def absence(cls, target: str) -> str:
        """What to say of a target that it does not run on."""
        if target == CUDA:
            return f"{cls.family} has no CUDA kernel; run it on the CPU"
        served = (name for name in TARGET_NAMES if cls.runs_on(name))
        return f"{cls.family} has no kernel for {target}; it has for {listing(served)}"

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        for key in parameters:
            if key != "target" and key not in cls.axes:
                raise ValueError(f"unknown key {key!r}; the keys of {cls.family} are {listing(cls.axes)}")
        for field in fields(cls):
            if field.default is MISSING and field.name not in parameters:
                raise ValueError(f"{cls.family} needs the key {field.name!r}")
        return cls(**parameters)

    @classmethod
    @abstractmethod
    def parse_variant(cls, variant: str) -> dict[str, str] | None:
        """The parameters of one spec with this `variant`, or None if the text has another form."""

    @property
    @abstractmethod
    def variant(self) -> str:
        """The part of the symbol between the family and the target."""

    @property
    @abstractmethod
    def buffer_sizes(self) -> tuple[int, ...]:
        """The bytes of an element in each buffer of a call: its inputs, and then its outputs."""

    @property
    def parameters_type(self) -> str:
        """The C type that a call's parameters have."""
        return f"kgen_{self.interface}_shape"

    @property
    def parameters(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("target", *self.axes)}

    @cached_property
    def symbol(self) -> str:
        return f"kgen_{self.family}_{self.variant}_{self.target}"

    @property
    def definition(self) -> str:
        """What a name of the user's in its symbol stands for, if there is one."""
        return ""

    @cached_property
    def identity(self) -> str:
        """Its symbol, told apart from one that another matrix has given another meaning."""
        return self.symbol + self.definition

    @property
    def template_folder(self) -> str:
        return self.borrows_from or self.family

    @property
    def features(self) -> frozenset[str]:
        """What it needs of a CPU beyond its target's."""
        return frozenset()

    @property
    def companions(self) -> list["Spec"]:
        """The kernels that its op may need beside those of `alternatives`."""
        return []

    @property
    def file(self) -> str:
        return f"{self.target}/{self.family}/{self.variant}.{'cu' if self.target == CUDA else 'c'}"
