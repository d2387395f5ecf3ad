// As much of CUDA as the kernels use, to run them on a CPU one thread after another.
// Each function follows the CUDA Math API's or the PTX ISA's account of it, NaN included.
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <limits>

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(threads, blocks)

static struct { unsigned x; } blockDim, blockIdx, threadIdx;
struct alignas(4) char4 { signed char x, y, z, w; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
template <typename T> T __ldg(const T *from) { return *from; }
template <typename T> void __stwb(T *to, T value) { *to = value; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

template <typename To, typename From> To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }

inline float in_memory(volatile float value) { return value; }
inline float __fadd_rn(float a, float b) { return in_memory(a + b); }
inline float __fmul_rn(float a, float b) { return in_memory(a * b); }
inline float __fdiv_rn(float a, float b) { return in_memory(a / b); }

template <typename T> T saturated(long double value, T for_nan) {
  typedef std::numeric_limits<T> limits;
  return value != value ? for_nan : value >= limits::max() ? limits::max() : value <= limits::min() ? limits::min() : (T)value;
}
inline int __float2int_rz(float x) { return saturated<int>(x, 0); }
inline int __float2int_rn(float x) { return saturated<int>(rintf(x), 0); }
inline int __double2int_rz(double x) { return saturated<int>(x, 1 << 31); }
inline long long __float2ll_rz(float x) { return saturated<long long>(x, 1LL << 63); }
inline long long __double2ll_rz(double x) { return saturated<long long>(x, 1LL << 63); }

inline float towards_zero(long double value) {
  const float nearest = (float)value;
  return fabsl(nearest) > fabsl(value) ? nextafterf(nearest, 0) : nearest;
}
inline float __int2float_rz(int x) { return towards_zero(x); }
inline float __ll2float_rz(long long x) { return towards_zero(x); }
inline float __double2float_rz(double x) { return towards_zero(x); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline int __viaddmin_s32_relu(int a, int b, int most) { return max(min((int)((unsigned)a + (unsigned)b), most), 0); }

inline int __dp4a(int a, int b, int sum) {
  for (int i = 0; i < 32; i += 8) sum = (int)((unsigned)sum + (unsigned)((signed char)(a >> i) * (signed char)(b >> i)));
  return sum;
}

// Blocks go backwards, so that a thread that writes past its part spoils what is already done.
template <typename Arguments>
void emulate(void (*kernel)(Arguments), const void *bytes, unsigned first, unsigned blocks, unsigned threads) {
  alignas(16) Arguments arguments;
  memcpy(&arguments, bytes, sizeof arguments);
  blockDim.x = threads;
  for (blockIdx.x = blocks; blockIdx.x-- > first;) {
    for (threadIdx.x = threads; threadIdx.x-- > 0;) kernel(arguments);
  }
}

template <typename Arguments>
constexpr size_t argument_size(void (*)(Arguments)) { return sizeof(Arguments); }

#define EMULATE(kernel) \
  extern "C" const size_t argument_size_of_##kernel = argument_size(kernel); \
  extern "C" void emulate_##kernel(const void *bytes, unsigned first, unsigned blocks, unsigned threads) { \
    emulate(kernel, bytes, first, blocks, threads); \
  }
