// A bare loop of independent multiply-adds: the most that one core can do in float32.
#include <stddef.h>

typedef float vector __attribute__((vector_size(4 * LANES)));
enum { CHAINS = 12 };

float multiply_add(size_t products, float factor) {
  vector sums[CHAINS], total = {0};
  const vector x = total + factor;
  _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = total + (float)i;
  for (size_t left = products / (LANES * CHAINS); left > 0; left--) {
    _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * x + x;
  }
  _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) total += sums[i];
  return total[0];
}
