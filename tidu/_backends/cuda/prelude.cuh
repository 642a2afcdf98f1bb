// What generated kernels call. It includes nothing, so NVRTC needs no headers.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// An entry of any other dtype, which can only be moved.
template <int size> struct alignas(size < 4 ? size : 4) Bytes { u8 bytes[size]; };

#define INLINE static __device__ __forceinline__

// A position counted from either end. One out of range is reported, unless a guard discards it, and becomes 0.
INLINE i64 checked(i64 position, i64 size, bool needed, i32* status, i64 code) {
  if (position >= -size && position < size) return position < 0 ? position + size : position;
  if (needed) atomicCAS(status, 0, (i32)code);
  return 0;
}

// NumPy's integer division: 0 for a divisor of 0, and wrapping for the least integer by -1.
template <class T> INLINE bool is_minus_one(T b) { return b == (T)-1 && (T)-1 < (T)1; }
template <class T> INLINE T truncated_rest(T a, T b) { return b == 0 || is_minus_one(b) ? 0 : a % b; }
template <class T> INLINE T truncated_quotient(T a, T b) { return b == 0 ? 0 : is_minus_one(b) ? 0 - (u64)a : a / b; }
template <class T> INLINE bool overshoots(T rest, T b) { return rest != 0 && (rest > 0) != (b > 0); }

template <class T> INLINE T floored_rest(T a, T b) {
  const T rest = truncated_rest(a, b);
  return overshoots(rest, b) ? rest + b : rest;
}

template <class T> INLINE T floored_quotient(T a, T b) {
  return truncated_quotient(a, b) - overshoots(truncated_rest(a, b), b);
}

template <class T> INLINE T real_floored_rest(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(rest, b) : overshoots(rest, b) ? rest + b : rest;
}

template <class T> INLINE T real_floored_quotient(T a, T b) {
  const T rest = fmod(a, b), quotient = (a - rest) / b - overshoots(rest, b);
  return b == 0 ? a / b : quotient == 0 ? copysign(quotient, a / b) : rint(quotient);
}

INLINE u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

// The slope of the logistic function, with its digits in both tails.
template <class T> INLINE T bell(T x) {
  const T small = exp(-fabs(x));
  return small / ((1 + small) * (1 + small));
}

// Merges the values of each `lanes` neighbouring threads. The first of them gets the result.
template <int lanes, int threads, class T, class Combine> INLINE T across_lanes(T value, Combine combine) {
  for (int distance = (lanes < 32 ? lanes : 32) / 2; distance; distance /= 2)
    value = combine(value, (T)__shfl_down_sync(0xffffffffu, value, distance));
  if (lanes > 32) {
    __shared__ T of_warp[threads / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x % lanes == 0)
      for (int warp = 1; warp < lanes / 32; ++warp) value = combine(value, of_warp[threadIdx.x / 32 + warp]);
    __syncthreads();
  }
  return value;
}

template <bool wide> struct Word { typedef u32 type; };
template <> struct Word<true> { typedef u64 type; };

// An atomic update of any kind, by swapping the aligned word that holds the entry.
template <class T, class Combine> INLINE void merge(T* entry, T value, Combine combine) {
  typedef typename Word<sizeof(T) == 8>::type Bits;
  const u64 within = (u64)entry % sizeof(Bits);
  Bits* word = (Bits*)((char*)entry - within);
  for (Bits seen = *word;;) {
    Bits changed = seen;
    T old;
    memcpy(&old, (char*)&changed + within, sizeof(T));
    const T merged = combine(old, value);
    memcpy((char*)&changed + within, &merged, sizeof(T));
    const Bits found = atomicCAS(word, seen, changed);
    if (found == seen) return;
    seen = found;
  }
}
