// CUDA's half type, as the host compiler's own.
#ifdef __aarch64__
typedef __fp16 __half;
#else
typedef _Float16 __half;
#endif

inline __half __ushort_as_half(unsigned short bits) { return same_bits<__half>(bits); }
inline unsigned short __half_as_ushort(__half value) { return same_bits<unsigned short>(value); }
inline float __half2float(__half value) { return value; }
inline __half __float2half_rn(float value) { return (__half)value; }
