"""The names that a target's files in templates/targets must and may define. Templates see them as `isa`.

A type is a string, and all else is a macro. A macro's arguments and its result are C.
"""

from collections.abc import Collection


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


REQUIRED = _names(
    # What every file starts with, and the C functions that other macros and the templates call.
    "prelude helpers half_helpers cast_rules lane_operations "
    # Vectors of int32.
    "i32 load_i32 store_i32 splat_i32 add_i32 sub_i32 mul_i32 and_i32 min_i32 max_i32 permute_words "
    # Vectors of float32. min_f32 and max_f32 give NaN if their second operand is NaN.
    "f32 load_f32 store_f32 splat_f32 add_f32 sub_f32 mul_f32 mul_subnormal_f32 div_f32 fma_f32 "
    "multiply_add min_f32 max_f32 mask_f32 permute_f32 "
    # Between those two.
    "to_f32 bits_of round_half_even round_half_away "
    # Vectors of int8, and the zero point that `narrow` adds on the way to one.
    "bytes load_bytes store_bytes splat_bytes xor_bytes min_bytes max_bytes store_piece store_quarter "
    "zero_point splat_zero_point "
    # The dot on 8-bit data. `dot` takes one pixel's input for all lanes, and `dot_lanes` one for each.
    "dot_input dot_weights load_dot_input load_spread_input load_dot_weights load_byte_weights load_staged "
    "dot dot_lanes "
    # The dot on floats.
    "float_input load_float_input load_four_floats multiply_add_input"
)

# A target has all of a group or none of it, and templates ask `isa.has("group")`.
OPTIONAL = {
    # The dot on pairs of int16, and the wrapping arithmetic of Winograd's and Strassen's methods.
    "pairs": _names(
        "dot_pairs wrapping_type wrapping_load wrapping_store wrapping wrapping_multiply shift_right_i32"
    ),
    # The dot on pairs of bfloat16, and the C function that rounds two vectors of float32 to one of those.
    "bf16": _names("dot_bf16 bf16_helpers"),
    # An 8-bit instruction that multiplies two pixels at once.
    "blocks": _names(
        "block_helpers block_sums block_input block_weights start_block pixel_of load_block_input "
        "load_block_weights multiply_block"
    ),
    # Shuffles of 16 bytes, for transposes and staging.
    "shuffles": _names("v128 load_128 store_128 shuffle_128 or_128 even_bytes_128 zip_128 stage_128"),
    "wide_zip": _names("zip"),  # zip_128 in each 16 bytes of a wider vector
    "dot_two": _names("dot_two"),  # one input by two vectors of weights, where the dot adds apart
    "fence": _names("fence"),  # keeps an accumulator in its register
    "interleave_runs": _names("interleave_runs"),  # quicker staging for 8-bit depthwise layers
    "look_up": _names("look_up_helpers"),  # a vector's lookup in a table of 256 bytes
    "shortcuts": _names("high_half"),  # with the cast rules that docs/architecture.md lists as shortcuts
    "streaming": _names("stream end_streaming"),  # stores that skip the cache
}

# What the files of one architecture supply to each other, and their shorthands. No other template uses them.
PARTS = _names(
    "bits mm si f64 lanes lanewise "
    "own_helpers own_cast_rules own_headers dot_helpers interleave_rows ones_where_nan store_bfloat16 "
    "vnni_prefix vnni_suffix port_helpers port_cast_rules float16_helpers plain_float16_helpers"
)

KNOWN = REQUIRED.union(PARTS, *OPTIONAL.values())


def groups_of(target: str, defined: Collection[str]) -> frozenset[str]:
    """The optional groups of a target. It raises if the names are not a valid set."""
    if unknown := set(defined) - KNOWN:
        raise LookupError(f"{target} defines {sorted(unknown)}, which kgen/targets/macros.py does not list")
    begun = {group: names for group, names in OPTIONAL.items() if not names.isdisjoint(defined)}
    if missing := REQUIRED.union(*begun.values()) - set(defined):
        raise LookupError(f"{target} lacks the macros {sorted(missing)}")
    return frozenset(begun)
