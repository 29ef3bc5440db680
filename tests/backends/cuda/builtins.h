// What CUDA C has built in, for g++. It includes nothing, so that a kernel compiles quickly.
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, groups)
#define __grid_constant__
#define __shared__ static
#define __builtin_assume(fact) if (!(fact)) fail_access()
#define __isGlobal(first) (first && (unsigned long)first % sizeof(*first) == 0)

struct Coordinates { unsigned x, y; };
extern "C" Coordinates threadIdx, blockIdx, gridDim;
extern "C" void __syncthreads(), fail_assertion(), fail_access();
#define assert(fact) if (!(fact)) fail_assertion()

#define UNARY(name)                                     \
  extern "C" double name(double) noexcept;              \
  extern "C" float name##f(float) noexcept;             \
  inline float name(float x) { return name##f(x); }
#define BINARY(name)                                    \
  extern "C" double name(double, double) noexcept;      \
  extern "C" float name##f(float, float) noexcept;      \
  inline float name(float x, float y) { return name##f(x, y); }
UNARY(sqrt) UNARY(floor) UNARY(rint) UNARY(fabs) UNARY(exp) UNARY(exp10) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(erf)
UNARY(erfc) UNARY(erfinv) UNARY(lgamma)
BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter) BINARY(pow) BINARY(fmod)
extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" double frexp(double, int*) noexcept;
inline float frexp(float x, int* power) { return __builtin_frexpf(x, power); }

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

// Threads take turns only at barriers, so plain arithmetic is atomic.
template <class T> T exchanged(T* place, T x) { T old = *place; *place = x; return old; }
template <class T> T atomicAdd(T* place, T x) { return exchanged(place, *place + x); }
template <class T> T atomicMax(T* place, T x) { return exchanged(place, *place > x ? *place : x); }
template <class T> T atomicMin(T* place, T x) { return exchanged(place, *place < x ? *place : x); }
template <class T> T atomicCAS(T* place, T old, T x) { return exchanged(place, *place == old ? x : *place); }
inline float flushed(float x) { return fabs(x) < 0x1p-126f ? copysign(0.0f, x) : x; }
inline float atomicAdd(float* place, float x) { return exchanged(place, flushed(flushed(*place) + flushed(x))); }

// In place of the three PTX instructions.
namespace ol {
float from_float16(unsigned short);
unsigned short to_float16(float), to_float16(double);
}
