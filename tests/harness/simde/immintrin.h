// Stands in for the compiler's header: SIMDe, and lane by lane what SIMDe 0.7.4 lacks.
#ifdef INSIDE_SIMDE
#include_next <immintrin.h>
#elif !defined(OVER_SIMDE)
#define OVER_SIMDE
#define INSIDE_SIMDE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#undef INSIDE_SIMDE

#include <stdint.h>
#include <string.h>

#define EMULATED static __attribute__((noinline, unused))

// A function of one vector. Lane `i` of the result is `value`, from `x`, the same lane of the argument.
#define LANEWISE(name, result, to, argument, from, value, ...) \
  EMULATED result name(argument v, ##__VA_ARGS__) { \
    enum { COUNT = sizeof(result) / sizeof(to) }; \
    from in[COUNT]; \
    to out[COUNT]; \
    memcpy(in, &v, sizeof in); \
    for (int i = 0; i < COUNT; i++) { \
      const from x = in[i]; \
      out[i] = (to)(value); \
    } \
    result r; \
    memcpy(&r, out, sizeof r); \
    return r; \
  }

// NaN and whatever is out of range give the smallest integer.
#define TO_INT32(x) ((x) > -2147483649.0 && (x) < 2147483648.0 ? (int32_t)(x) : INT32_MIN)
#define NEAREST(x) (__builtin_fabsf(x) < 0x1p23f ? (double)(x) + 0x1.8p52 - 0x1.8p52 : (x))
#define TO_INT64(x) ((x) >= -0x1p63 && (x) < 0x1p63 ? (int64_t)(x) : INT64_MIN)
#define POWER_OF_TWO(n) (union { int64_t bits; double value; }){((n) == (n) ? (int64_t)(n) + 1023 : 0) << 52}.value
#define FROM_HALF(x) simde_mm_cvtss_f32(simde_mm_cvtph_ps(simde_mm_set1_epi16(x)))
#define TO_HALF(x) simde_mm_cvtsi128_si32(simde_mm_cvtps_ph(simde_mm_set1_ps(x), SIMDE_MM_FROUND_TO_NEAREST_INT))

LANEWISE(i32_to_i8, simde__m128i, int8_t, simde__m512i, int32_t, x)
LANEWISE(i32_to_i16, simde__m256i, int16_t, simde__m512i, int32_t, x)
LANEWISE(i32_to_i64_lanes, simde__m512i, int64_t, simde__m256i, int32_t, x)
LANEWISE(i32_to_double, simde__m512d, double, simde__m256i, int32_t, x)
LANEWISE(i32_to_float, simde__m512, float, simde__m512i, int32_t, x)
LANEWISE(i64_to_double, simde__m512d, double, simde__m512i, int64_t, x)
LANEWISE(i8_to_i32, simde__m512i, int32_t, simde__m128i, int8_t, x)
LANEWISE(u8_to_i32, simde__m512i, int32_t, simde__m128i, uint8_t, x)
LANEWISE(u16_to_i32, simde__m512i, int32_t, simde__m256i, uint16_t, x)
LANEWISE(double_to_float, simde__m256, float, simde__m512d, double, x)
LANEWISE(float_to_double, simde__m512d, double, simde__m256, float, x)
LANEWISE(half_to_float, simde__m512, float, simde__m256i, int16_t, FROM_HALF(x))
LANEWISE(float_to_half, simde__m256i, int16_t, simde__m512, float, TO_HALF(x))
LANEWISE(round_floats, simde__m512i, int32_t, simde__m512, float, TO_INT32(NEAREST(x)))
LANEWISE(truncate_floats, simde__m512i, int32_t, simde__m512, float, mask >> i & 1 ? TO_INT32(x) : 0, int mask)
LANEWISE(truncate_doubles, simde__m256i, int32_t, simde__m512d, double, mask >> i & 1 ? TO_INT32(x) : 0, int mask)
LANEWISE(truncate_to_i64, simde__m512i, int64_t, simde__m512d, double, mask >> i & 1 ? TO_INT64(x) : 0, int mask)
LANEWISE(scale_floats, simde__m512, float, simde__m512, float, x * POWER_OF_TWO(((float *)&n)[i]), simde__m512 n)
LANEWISE(shift_signed, simde__m512i, int32_t, simde__m512i, int32_t, x >> count, int count)

// AVX512_BF16 takes subnormals for zero, and adds the second product of a pair first.
EMULATED float flushed(float value) { return value > -0x1p-126f && value < 0x1p-126f ? value * 0 : value; }

EMULATED simde__m512 dot_bfloat16(simde__m512 acc, simde__m512i x, simde__m512i w) {
  uint16_t halves[2][32];
  float sums[16];
  memcpy(halves[0], &x, 64), memcpy(halves[1], &w, 64), memcpy(sums, &acc, 64);
  for (int i = 31; i >= 0; i--) {
    const uint32_t bits[2] = {(uint32_t)halves[0][i] << 16, (uint32_t)halves[1][i] << 16};
    float factors[2];
    memcpy(factors, bits, sizeof bits);
    sums[i / 2] = flushed((float)(flushed(sums[i / 2]) + (double)flushed(factors[0]) * flushed(factors[1])));
  }
  memcpy(&acc, sums, 64);
  return acc;
}

EMULATED simde__m512i pair_to_bfloat16(simde__m512 first, simde__m512 second) {
  uint32_t bits[32];
  uint16_t halves[32];
  simde__m512i result;
  memcpy(bits, &first, 64), memcpy(bits + 16, &second, 64);
  for (int i = 0; i < 32; i++) {
    const int is_nan = (bits[i] & 0x7fffffff) > 0x7f800000;
    halves[i] = (uint16_t)((is_nan ? bits[i] | 0x400000 : bits[i] + 0x7fff + (bits[i] >> 16 & 1)) >> 16);
  }
  memcpy(&result, halves, 64);
  return result;
}

// Written in place, this makes gcc warn of the comparison that follows it.
EMULATED unsigned complement(unsigned mask) { return ~mask; }

EMULATED void store_masked(void *to, uint64_t mask, const void *from, size_t lanes, size_t size) {
  for (size_t i = 0; i < lanes; i++) {
    if (mask >> i & 1) memcpy((char *)to + i * size, (const char *)from + i * size, size);
  }
}

#define STORE_MASKED(type, size, to, mask, v) \
  do { \
    const type stored = (v); \
    store_masked(to, mask, &stored, sizeof stored / size, size); \
  } while (0)

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32(acc, a, b) simde_mm256_add_epi32(acc, simde_mm256_madd_epi16(a, b))
#define _mm512_cvtepi32_epi8 i32_to_i8
#define _mm512_cvtepi32_epi16 i32_to_i16
#define _mm512_cvtepi32_epi64 i32_to_i64_lanes
#define _mm512_cvtepi32_pd i32_to_double
#define _mm512_cvtepi32_ps i32_to_float
#define _mm512_cvtepi64_pd i64_to_double
#define _mm512_cvtepi8_epi32 i8_to_i32
#define _mm512_cvtepu8_epi32 u8_to_i32
#define _mm512_cvtepu16_epi32 u16_to_i32
#define _mm512_cvtpd_ps double_to_float
#define _mm512_cvtps_pd float_to_double
#define _mm512_cvtph_ps half_to_float
#define _mm512_cvtps_epi32 round_floats
#define _mm512_cvttps_epi32(v) truncate_floats(v, -1)
#define _mm512_cvttpd_epi32(v) truncate_doubles(v, -1)
#define _mm512_maskz_cvttps_epi32(mask, v) truncate_floats(v, mask)
#define _mm512_maskz_cvttpd_epi32(mask, v) truncate_doubles(v, mask)
#define _mm512_maskz_cvttpd_epi64(mask, v) truncate_to_i64(v, mask)
#define _mm512_stream_si512 simde_mm512_storeu_si512
#define _mm512_cmpgt_epu64_mask(a, b) (uint8_t)complement(simde_mm512_cmpge_epu64_mask(b, a))
#define _mm512_testn_epi32_mask(a, b) (uint16_t)complement(simde_mm512_test_epi32_mask(a, b))
#define _mm_mask_storeu_epi8(to, mask, v) STORE_MASKED(simde__m128i, 1, to, mask, v)
#define _mm256_mask_storeu_epi8(to, mask, v) STORE_MASKED(simde__m256i, 1, to, mask, v)
#define _mm512_mask_storeu_epi8(to, mask, v) STORE_MASKED(simde__m512i, 1, to, mask, v)
#define _mm512_mask_storeu_epi32(to, mask, v) STORE_MASKED(simde__m512i, 4, to, mask, v)

// The compiler's own header may have these as macros.
#undef _mm512_cvtps_ph
#undef _mm512_extractf32x8_ps
#undef _mm512_scalef_ps
#undef _mm512_srai_epi32
#define _mm512_cvtps_ph(v, rounding) float_to_half(v)
#define _mm512_extractf32x8_ps(v, half) simde_mm256_castsi256_ps(simde_mm512_extracti64x4_epi64(simde_mm512_castps_si512(v), half))
#define _mm512_scalef_ps(v, n) scale_floats(v, n)
#define _mm512_srai_epi32 shift_signed

#define _mm512_dpbf16_ps(acc, x, w) dot_bfloat16(acc, x, w)
#define _mm512_cvtne2ps_pbh(second, first) pair_to_bfloat16(first, second)

#define __mmask8 uint8_t
#define __mmask16 uint16_t
#define __mmask32 uint32_t
#endif
