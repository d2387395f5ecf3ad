"""The instruction sets that kgen generates for, one row of facts each."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tile:
    """The accumulators of the dot tile: so many pixels by so many vectors of output channels."""

    pixels: int
    vectors: int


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


_AVX2_FEATURES = frozenset({"avx2", "fma", "f16c"})
_AVX2_FLAGS = ("-mavx2", "-mfma", "-mf16c")

# Slowest first: the runtime takes the last row that the machine supports.
_ROWS = (
    Target(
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
    ),
    Target(
        name="avx2",
        machine="x86_64",
        features=_AVX2_FEATURES,
        flags=_AVX2_FLAGS,
        macros=("x86", "avx2", "x86_casts", "avx2_casts"),
        lanes=8,
        dot_bits=16,
        dot_unsigned_input=True,
        tile=Tile(pixels=6, vectors=2),
        has_pair_dot=True,
    ),
    Target(
        name="avx512vnni",
        machine="x86_64",
        features=_AVX2_FEATURES | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
        flags=(*_AVX2_FLAGS, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"),
        macros=("x86", "avx512vnni", "x86_casts", "avx512_casts"),
        lanes=16,
        dot_bits=8,
        dot_unsigned_input=True,
        tile=Tile(pixels=6, vectors=4),
        has_pair_dot=True,
    ),
    Target(
        name="neondot",
        machine="aarch64",
        features=frozenset({"dotprod"}),
        flags=("-march=armv8.2-a+dotprod",),
        macros=("neondot", "neon_casts"),
        lanes=4,
        dot_bits=8,
        dot_unsigned_input=False,
        tile=Tile(pixels=8, vectors=3),
    ),
)

TARGETS = {target.name: target for target in _ROWS}

# The GPU target has templates of its own instead of a row, and these facts.
CUDA = "cuda"
BLOCK_THREADS = 128
PACKS_PER_THREAD = 4  # enough bytes in flight to keep memory busy
MAX_STRIDED_AXES = 8

TARGET_NAMES = (*TARGETS, CUDA)
