"""The instruction sets that kgen generates for, one row of facts each."""

from dataclasses import dataclass, replace

from kgen.targets.dots import Dot, Tile


@dataclass(frozen=True, kw_only=True)
class Port:
    """Another architecture that a target's files build for."""

    machine: str
    flags: tuple[str, ...]
    condition: str  # for the C preprocessor


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    machine: str | None  # None runs anywhere
    features: frozenset[str]
    flags: tuple[str, ...]
    macros: tuple[str, ...]  # files in templates/targets; a later one overrides an earlier one
    lanes: int  # 32-bit values in a vector
    dots: tuple[Dot, ...]
    port: Port | None = None
    # In pixels. Most maps are a multiple of 7 or 8 wide; the others end with a narrower tile.
    depthwise_widths: tuple[int, ...] = (8, 7, 4, 3, 2, 1)
    prefetches_sweeps: bool = True  # whether asking ahead helps a loop that does little but read

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def has_dot(self, name: str) -> bool:
        return any(dot.name == name for dot in self.dots)

    def dot(self, name: str) -> Dot:
        return next(dot for dot in self.dots if dot.name == name)

    @property
    def machines(self) -> tuple[str | None, ...]:
        return (self.machine, self.port.machine) if self.port else (self.machine,)

    def builds_on(self, machine: str) -> bool:
        return self.machine is None or machine in self.machines

    def flags_on(self, machine: str) -> tuple[str, ...]:
        return self.port.flags if self.port and self.port.machine == machine else self.flags

    def tile_on(self, machine: str, dot: Dot) -> Tile:
        return dot.tiles[-1] if self.port and self.port.machine == machine else dot.tile


# For every target. Fast math would change results, and the floating-point mode of whoever loads the code.
# Contraction would change the last bit of Winograd's float weights from one build to another.
OPTIMIZATION = ("-O2", "-fno-fast-math", "-ffp-contract=off")


def _dots(
    lanes: int,
    tile: Tile,
    byte_input: str,
    *,
    has_pairs: bool = False,
    block_pixels: int = 1,
    port_tile: Tile | None = None,
) -> tuple[Dot, ...]:
    """`byte_input` is what 8-bit data is multiplied as. `has_pairs` if int16 is quick enough for Winograd."""
    floats = Dot(
        name="float",
        input="float32",
        weight="float32",
        sum="float32",
        lanes=lanes,
        tile=tile,
        port_tile=port_tile,
    )
    widens = byte_input == "int16"
    pairs = replace(floats, name="pairs", input="int16", weight="int16", sum="int32", adds_apart=widens)
    weight = "int16" if widens else "int8"
    q8 = replace(pairs, name="q8", input=byte_input, weight=weight, block_pixels=block_pixels)
    return (q8, floats, pairs) if has_pairs else (q8, floats)


_PORTABLE = Target(
    name="portable",
    machine=None,
    features=frozenset(),
    flags=(),
    macros=("portable", "portable_casts", "portable_lanes"),
    lanes=4,
    dots=_dots(4, Tile(pixels=4, vectors=2), "int16"),
    depthwise_widths=(4, 1),  # its vectors are loops, which are slow to compile
)
_AVX2 = Target(
    name="avx2",
    machine="x86_64",
    features=frozenset({"avx2", "fma", "f16c"}),
    flags=("-mavx2", "-mfma", "-mf16c"),
    macros=("x86", "avx2", "x86_casts", "x86_lanes", "avx2_casts"),
    lanes=8,
    dots=_dots(8, Tile(pixels=6, vectors=2), "int16", has_pairs=True),
    prefetches_sweeps=False,
)
_AVXVNNI = replace(
    _AVX2,
    name="avxvnni",
    features=_AVX2.features | {"avxvnni"},
    flags=(*_AVX2.flags, "-mavxvnni"),
    macros=(*_AVX2.macros, "vnni", "avxvnni"),
    prefetches_sweeps=True,
    dots=_dots(8, Tile(pixels=6, vectors=2), "uint8", has_pairs=True),
)
_BF16 = Dot(
    name="bf16",
    input="bfloat16",
    weight="bfloat16",
    sum="float32",
    lanes=16,
    tile=Tile(pixels=6, vectors=4),
    features=frozenset({"avx512bf16"}),
)
_AVX512VNNI = replace(
    _AVXVNNI,
    name="avx512vnni",
    features=_AVX2.features | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
    flags=(*_AVX2.flags, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mavx512vnni"),
    macros=("x86", "vnni", "avx512vnni", "x86_casts", "x86_lanes", "avx512_casts"),
    lanes=16,
    dots=(*_dots(16, _BF16.tile, "uint8", has_pairs=True), _BF16),
)
_NEON = Target(
    name="neon",
    machine="aarch64",
    features=frozenset({"neon"}),
    flags=("-march=armv8-a",),
    macros=("arm", "arm_casts", "arm_lanes", "neon"),
    lanes=4,
    dots=_dots(4, Tile(pixels=6, vectors=4), "int16", has_pairs=True),
)
_NEONDOT = Target(
    name="neondot",
    machine="aarch64",
    features=frozenset({"neon", "dotprod"}),
    flags=("-march=armv8.2-a+dotprod",),
    macros=("arm", "arm_casts", "arm_lanes", "neondot", "arm32"),
    lanes=4,
    dots=_dots(4, Tile(pixels=8, vectors=3), "int8", port_tile=Tile(pixels=4, vectors=3)),
    port=Port(
        machine="arm",
        flags=("-march=armv8.2-a+dotprod", "-mfpu=neon-fp-armv8"),
        condition="defined(__arm__)",
    ),
)
_I8MM = replace(
    _NEONDOT,
    name="i8mm",
    features=_NEONDOT.features | {"i8mm"},
    flags=("-march=armv8.2-a+dotprod+i8mm",),
    macros=("arm", "arm_casts", "arm_lanes", "neondot", "i8mm"),
    dots=_dots(4, Tile(pixels=6, vectors=4), "int8", block_pixels=2),
    port=None,
)

# Slowest first: the runtime takes the last row that the machine supports.
_ROWS = (_PORTABLE, _AVX2, _AVXVNNI, _AVX512VNNI, _NEON, _NEONDOT, _I8MM)

TARGETS = {target.name: target for target in _ROWS}

# The GPU target has templates of its own instead of a row, and these facts.
CUDA = "cuda"
BLOCK_THREADS = 128
PACKS_PER_THREAD = 4  # enough bytes in flight to keep memory busy
FUSE_PACK = 4  # the elements of an expression that a thread computes
MAX_STRIDED_AXES = 8
TABLE_ENTRIES = 2048  # the scales that travel in a launch's arguments, which hold 32 KB

TARGET_NAMES = (*TARGETS, CUDA)
