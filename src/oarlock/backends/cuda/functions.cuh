// What generated kernels call. Each function follows its primitive's reference in every corner.
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define OL_INLINE __device__ __forceinline__

namespace ol {

template <int N> struct Arguments { u64 words[N]; };

template <class T> OL_INLINE T* buffer(u64 word) {
  T* first = (T*)word;
  __builtin_assume(__isGlobal(first));  // or every access would first ask which memory it is in
  return first;
}

OL_INLINE i64 min(i64 x, i64 y) { return x < y ? x : y; }

// Half types. In a variable, one is a float that has been rounded to it.

#ifdef __CUDACC__
OL_INLINE float from_float16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

OL_INLINE u16 to_float16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

OL_INLINE u16 to_float16(double x) {
  u16 bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
  return bits;
}
#endif

OL_INLINE float from_bfloat16(u16 bits) { return __uint_as_float((u32)bits << 16); }

OL_INLINE u16 to_bfloat16(float x) {
  u32 bits = __float_as_uint(x);
  return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The neighbour of x toward y, in a half type that holds x as `bits`.
OL_INLINE u16 next_half(float x, float y, u16 bits) {
  if (x != x || y != y) return 0x7FFF;
  if (x == y) return bits;
  if (x == 0) return y < 0 ? 0x8001 : 1;
  return (x < y) == (x > 0) ? bits + 1 : bits - 1;
}

// Integers. Arithmetic that may wrap is done in U, which is unsigned and no narrower than int.

template <class T> OL_INLINE T maximum(T x, T y) { return x != x || x > y ? x : y; }
template <class T> OL_INLINE T minimum(T x, T y) { return x != x || x < y ? x : y; }
template <class U, class T> OL_INLINE U magnitude(T x) { return x > 0 ? (U)x : (U)0 - (U)x; }

template <class U, class T> OL_INLINE T signed_quotient(T x, T y) {
  if (y == 0 || y == -1) return (T)((U)x * (U)y);
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

template <class T> OL_INLINE T signed_remainder(T x, T y) {
  if (y == 0 || y == -1) return 0;
  T rest = x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class U> OL_INLINE U unsigned_power(U x, U y) {
  U result = 1;
  for (; y; y >>= 1, x *= x)
    if (y & 1) result *= x;
  return result;
}

template <class U, class T> OL_INLINE T signed_power(T x, T y) {
  return y < 0 && x != 1 && x != -1 ? 0 : (T)unsigned_power<U>(x, y < 0 ? y & 1 : y);
}

template <class U> OL_INLINE U gcd(U x, U y) {
  while (y) {
    U rest = x % y;
    x = y, y = rest;
  }
  return x;
}

OL_INLINE void mix(u32& a, u32& b, int distance) {
  a += b;
  b = (b << distance | b >> (32 - distance)) ^ a;
}

OL_INLINE u64 threefry(u64 key, u64 counter) {
  const u32 keys[3] = {(u32)key, (u32)(key >> 32), (u32)key ^ (u32)(key >> 32) ^ 0x1BD11BDA};
  u32 a = (u32)counter + keys[0], b = (u32)(counter >> 32) + keys[1];
#pragma unroll
  for (int group = 1; group <= 5; ++group) {
    if (group % 2) mix(a, b, 13), mix(a, b, 15), mix(a, b, 26), mix(a, b, 6);
    else mix(a, b, 17), mix(a, b, 29), mix(a, b, 16), mix(a, b, 24);
    a += keys[group % 3];
    b += keys[(group + 1) % 3] + group;
  }
  return a | (u64)b << 32;
}

// Real numbers.

// A cast is undefined out of range. This gives the lowest i32 or i64 there, as x86 does.
template <class I, class T> OL_INLINE I truncated(T x) {
  const u64 limit = 1ULL << (8 * sizeof(I) - 1);
  return fabs(x) < (T)limit ? (I)x : (I)limit;
}

template <class T> OL_INLINE u64 truncated_u64(T x) {
  return x > 0 && x < (T)0x1p64 ? (u64)x : (u64)truncated<i64>(x);
}

template <class T> OL_INLINE T real_quotient(T x, T y) {
  if (y == 0) return x / y;
  T rest = fmod(x, y), quotient = (x - rest) / y;
  if (rest != 0 && (rest < 0) != (y < 0)) quotient -= 1;
  if (quotient == 0) return copysign((T)0, x / y);
  T whole = floor(quotient);
  return quotient - whole > (T)0.5 ? whole + 1 : whole;
}

template <class T> OL_INLINE T real_remainder(T x, T y) {
  T rest = fmod(x, y);
  return copysign(rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest, y);
}

template <class T> OL_INLINE T sigmoid(T x) {
  T small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <class T> OL_INLINE T logaddexp(T x, T y) {
  return x == y ? x + (T)0.6931471805599453 : (x > y ? x : y) + log1p(exp(-fabs(x - y)));
}

template <class T> OL_INLINE i32 exponent(T x) {
  int power;
  T fraction = frexp(x, &power);
  return fabs(fraction) < 1 ? power : 0;
}

// CUDA's own logarithms do not promise to be exact at powers of their base.
template <class T> OL_INLINE T binary_log(T x) {
  int power;
  return frexp(x, &power) == (T)0.5 ? (T)(power - 1) : log2(x);
}

OL_INLINE double decimal_log(double x) {
  double result = log10(x), whole = rint(result);
  return whole != 0 && fabs(x / exp10(whole) - 1) <= 0x1p-52 ? whole : result;
}

// Atomics.

OL_INLINE u32 bits_of(float x) { return __float_as_uint(x); }
OL_INLINE u64 bits_of(double x) { return __double_as_longlong(x); }
OL_INLINE float real_of(u32 bits) { return __uint_as_float(bits); }
OL_INLINE double real_of(u64 bits) { return __longlong_as_double(bits); }

template <class T> OL_INLINE T sum(T x, T y) { return x + y; }

template <class T, T combine(T, T)> OL_INLINE void atomically(T* place, T x) {
  typedef decltype(bits_of(x)) U;
  for (U seen = *(volatile U*)place;;) {
    U expected = seen, wanted = bits_of(combine(real_of(seen), x));
    if (wanted == expected || (seen = atomicCAS((U*)place, expected, wanted)) == expected) return;
  }
}

// The instruction flushes subnormal numbers to zero, which only beside a tiny x changes the sum.
OL_INLINE void atomic_add(float* place, float x) {
  if (fabs(x) < 0x1p-100f) atomically<float, sum<float>>(place, x);
  else atomicAdd(place, x);
}

OL_INLINE void report(u32* faults, i64 check, i64 value) {
  assert(check >= 0 && "an index is out of range; a run on the CPU will name its line");
  if (atomicCAS(faults, 0u, 1u) == 0) faults[1] = check, faults[2] = value, faults[3] = value >> 32;
}

}  // namespace ol
