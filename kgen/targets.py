"""The instruction sets that kgen generates for, one row of facts each."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Tile:
    """The accumulators of the dot tile: so many pixels by so many vectors of output channels."""

    pixels: int
    vectors: int


@dataclass(frozen=True, kw_only=True)
class Port:
    """Another architecture that a target's files build for. It has fewer registers, and so a smaller tile."""

    machine: str
    flags: tuple[str, ...]
    condition: str  # for the C preprocessor
    tile: Tile


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    machine: str | None  # None runs anywhere
    features: frozenset[str]
    flags: tuple[str, ...]
    macros: tuple[str, ...]  # files in templates/targets; a later one overrides an earlier one
    lanes: int  # 32-bit values in a vector
    dot_bits: int  # width of the dot instruction's operands
    dot_unsigned_input: bool
    tile: Tile
    port: Port | None = None
    block_pixels: int = 1  # that one instruction of the 8-bit tile multiplies; it sums as many times deeper
    has_pair_dot: bool = False  # whether int16 products are quick enough for Winograd to pay
    # In pixels. Most maps are a multiple of 7 or 8 wide; the others end with a narrower tile.
    depthwise_widths: tuple[int, ...] = (8, 7, 4, 3, 2, 1)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def dot_depth(self) -> int:
        """Products that the dot instruction sums into one lane."""
        return 32 // self.dot_bits

    @property
    def machines(self) -> tuple[str | None, ...]:
        return (self.machine, self.port.machine) if self.port else (self.machine,)

    def builds_on(self, machine: str) -> bool:
        return self.machine is None or machine in self.machines

    def flags_on(self, machine: str) -> tuple[str, ...]:
        return self.port.flags if self.port and self.port.machine == machine else self.flags


# For every target. Fast math would change results, and the floating-point mode of whoever loads the code.
OPTIMIZATION = ("-O2", "-fno-fast-math")

_PORTABLE = Target(
    name="portable",
    machine=None,
    features=frozenset(),
    flags=(),
    macros=("portable", "portable_casts"),
    lanes=4,
    dot_bits=16,
    dot_unsigned_input=True,
    tile=Tile(pixels=4, vectors=2),
    depthwise_widths=(4, 1),  # its vectors are loops, which are slow to compile
)
_AVX2 = Target(
    name="avx2",
    machine="x86_64",
    features=frozenset({"avx2", "fma", "f16c"}),
    flags=("-mavx2", "-mfma", "-mf16c"),
    macros=("x86", "avx2", "x86_casts", "avx2_casts"),
    lanes=8,
    dot_bits=16,
    dot_unsigned_input=True,
    tile=Tile(pixels=6, vectors=2),
    has_pair_dot=True,
)
_AVXVNNI = replace(
    _AVX2,
    name="avxvnni",
    features=_AVX2.features | {"avxvnni"},
    flags=(*_AVX2.flags, "-mavxvnni"),
    macros=(*_AVX2.macros, "vnni", "avxvnni"),
    dot_bits=8,
)
_AVX512VNNI = replace(
    _AVX2,
    name="avx512vnni",
    features=_AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
    flags=(*_AVX2.flags, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"),
    macros=("x86", "vnni", "avx512vnni", "x86_casts", "avx512_casts"),
    lanes=16,
    dot_bits=8,
    tile=Tile(pixels=6, vectors=4),
)
_NEON = Target(
    name="neon",
    machine="aarch64",
    features=frozenset({"neon"}),
    flags=("-march=armv8-a",),
    macros=("arm", "arm_casts", "neon"),
    lanes=4,
    dot_bits=16,
    dot_unsigned_input=True,
    tile=Tile(pixels=6, vectors=4),
    has_pair_dot=True,
)
_NEONDOT = Target(
    name="neondot",
    machine="aarch64",
    features=frozenset({"neon", "dotprod"}),
    flags=("-march=armv8.2-a+dotprod",),
    macros=("arm", "arm_casts", "neondot", "arm32"),
    lanes=4,
    dot_bits=8,
    dot_unsigned_input=False,
    tile=Tile(pixels=8, vectors=3),
    port=Port(
        machine="arm",
        flags=("-march=armv8.2-a+dotprod", "-mfpu=neon-fp-armv8"),
        condition="defined(__arm__)",
        tile=Tile(pixels=4, vectors=3),
    ),
)
_I8MM = replace(
    _NEONDOT,
    name="i8mm",
    features=_NEONDOT.features | {"i8mm"},
    flags=("-march=armv8.2-a+dotprod+i8mm",),
    macros=("arm", "arm_casts", "neondot", "i8mm"),
    tile=Tile(pixels=6, vectors=4),
    block_pixels=2,
    port=None,
)

# Slowest first: the runtime takes the last row that the machine supports.
_ROWS = (_PORTABLE, _AVX2, _AVXVNNI, _AVX512VNNI, _NEON, _NEONDOT, _I8MM)

TARGETS = {target.name: target for target in _ROWS}

# The GPU target has templates of its own instead of a row, and these facts.
CUDA = "cuda"
BLOCK_THREADS = 128
PACKS_PER_THREAD = 4  # enough bytes in flight to keep memory busy
MAX_STRIDED_AXES = 8

TARGET_NAMES = (*TARGETS, CUDA)
