// Enough of CUDA to run generated kernels on a CPU. The threads of a block are fibers that switch at each barrier.
// Blocks and threads run last to first, so a kernel that counts on their order goes wrong.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx;
static ucontext_t scheduler, fibers[1024];
static bool finished[1024];
static char stacks[1024][1 << 15];
static void (*kernel)(long long*);
static long long* arguments;

static void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }

template <class T> static T __shfl_down_sync(unsigned, T value, int distance) {
  static T offered[1024];
  offered[threadIdx.x] = value;
  __syncthreads();
  value = offered[threadIdx.x % 32 + distance < 32 ? threadIdx.x + distance : threadIdx.x];
  __syncthreads();
  return value;
}

template <class T> static T atomicCAS(T* place, T expected, T value) {
  const T old = *place;
  if (old == expected) *place = value;
  return old;
}

template <class T> static void atomicAdd(T* place, T value) { *place += value; }

static double __longlong_as_double(long long bits) {
  double value;
  memcpy(&value, &bits, 8);
  return value;
}

static long double inverse_erfc(long double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  long double low = -30, high = 30;
  for (int step = 0; step < 100; ++step) (erfcl((low + high) / 2) > y ? low : high) = (low + high) / 2;
  return low;
}

#define BOTH_PRECISIONS(name, value)                  \
  static double name(long double x) { return value; } \
  static float name##f(float x) { return name(x); }
BOTH_PRECISIONS(erfcx, x == INFINITY ? 0 : expl(x * x) * erfcl(x))
BOTH_PRECISIONS(erfcinv, inverse_erfc(x))
BOTH_PRECISIONS(erfinv, inverse_erfc(1 - x))
BOTH_PRECISIONS(normcdf, erfcl(-x / sqrtl(2)) / 2)
BOTH_PRECISIONS(normcdfinv, -sqrtl(2) * inverse_erfc(2 * x))

static void run_fiber() {
  kernel(arguments);
  finished[threadIdx.x] = true;
}

extern "C" void launch(void (*entry)(long long*), int blocks, int threads, bool has_barriers, long long* given) {
  kernel = entry, arguments = given;
  for (blockIdx.x = blocks; blockIdx.x--;) {
    for (threadIdx.x = threads; threadIdx.x--;) {
      if (!has_barriers) {
        kernel(arguments);
        continue;
      }
      ucontext_t* fiber = &fibers[threadIdx.x];
      getcontext(fiber);
      fiber->uc_stack.ss_sp = stacks[threadIdx.x], fiber->uc_stack.ss_size = sizeof stacks[0];
      fiber->uc_link = &scheduler;
      makecontext(fiber, run_fiber, 0);
      finished[threadIdx.x] = false;
    }
    while (has_barriers && !finished[0])
      for (threadIdx.x = threads; threadIdx.x--;)
        if (!finished[threadIdx.x]) swapcontext(&scheduler, &fibers[threadIdx.x]);
  }
}
