// CUDA's bfloat16 types, as their bits.
struct __nv_bfloat16 { unsigned short bits; };
struct __nv_bfloat162 { __nv_bfloat16 x, y; };

inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }

// Just under a half, plus the last bit that stays, carries exactly when rounding goes up.
inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const unsigned bits = __float_as_uint(value);
  return {(unsigned short)(value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff)};
}

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) { return {__float2bfloat16_rn(x), __float2bfloat16_rn(y)}; }
