// A compiler that builds this has libc's headers and a linker, and it knows the flags that it was given.
#include <stdint.h>
#include <string.h>

// The assembler may be older than the compiler.
void kgen_probe(void) {
#ifdef __AVXVNNI__
  __asm__("%{vex%} vpdpbusd %%ymm0, %%ymm0, %%ymm0" ::: "xmm0");
#endif
#ifdef __AVX512VNNI__
  __asm__("vpdpbusd %%zmm0, %%zmm0, %%zmm0" ::: "xmm0");
#endif
#if defined(__aarch64__) && defined(__ARM_FEATURE_MATMUL_INT8)
  __asm__("smmla v0.4s, v0.16b, v0.16b" ::: "v0");
#endif
}
