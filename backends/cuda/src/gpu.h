// What kernels are written in. Each platform's header gives the same names.
//
// A warp is always 32 lanes: a wavefront of 64 is two warps, whose shuffles stay in their halves.
// So one binary suits every AMD device, and no kernel depends on the hardware's width. All 32 lanes
// must reach a shuffle, a ballot or a matrix instruction together.
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <type_traits>
#include <vector>

#include "abi.h"

#if defined(TOLKA_GPU_PLATFORM)
#define DEVICE inline
#define HOST_DEVICE inline
#else
#define DEVICE __attribute__((device, always_inline)) inline
#define HOST_DEVICE __attribute__((host, device, always_inline)) inline
#endif
#define KERNEL(threads) __global__ void __launch_bounds__(threads)

namespace tolka {

constexpr int WARP = 32;

struct Half {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};

struct Device {
  char name[256], architecture[32];
  int32_t capability;  // 90 for sm_90.
  int32_t multiprocessors;
  int32_t shared_bytes;  // The most that one block can have.
  bool tensor_cores, bfloat16_tensor_cores;
  bool overlaps_kernels;  // One may start while the one before it still runs.
};

template <class T>
using Same = T;
template <class T>
constexpr bool IS_HALF = std::is_same<T, Half>::value;

// From the bits of a float32, for devices without the instruction.
HOST_DEVICE constexpr uint32_t round_to_bfloat16(uint32_t bits) {
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace tolka

#if defined(TOLKA_GPU_PLATFORM)
#include TOLKA_GPU_PLATFORM
#elif defined(__HIP__)
#include "platform/amd.h"
#else
#include "platform/nvidia.h"
#endif

namespace tolka {

template <class A, class B>
HOST_DEVICE constexpr std::common_type_t<A, B> least(A a, B b) {
  return a < b ? a : b;
}
template <class A, class B>
HOST_DEVICE constexpr std::common_type_t<A, B> most(A a, B b) {
  return a < b ? b : a;
}
template <class A, class B>
HOST_DEVICE constexpr std::common_type_t<A, B> divide_up(A a, B b) {
  return (a + b - 1) / b;
}
template <class A, class B>
HOST_DEVICE constexpr std::common_type_t<A, B> round_up(A a, B b) {
  return divide_up(a, b) * b;
}
HOST_DEVICE bool is_aligned(const void *pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// One access of the size of V, which must be aligned to it.
template <class V>
DEVICE V load_vector(const void *from) {
  assume_aligned(from, sizeof(V));
  return *static_cast<const V *>(from);
}
template <class V>
DEVICE void store_vector(void *to, V value) {
  assume_aligned(to, sizeof(V));
  *static_cast<V *>(to) = value;
}

DEVICE float widen(float x) { return x; }
DEVICE float widen(Bfloat16 x) { return __uint_as_float(uint32_t(x.bits) << 16); }

// To the nearest, and to infinity beyond the type's range.
template <class T>
DEVICE T narrow(float x) {
  if constexpr (std::is_same<T, float>::value)
    return x;
  else
    return T{uint16_t(narrow_pair<T>(x, 0))};
}

template <class T>
DEVICE float2 widen_pair(uint32_t pair) {
  return make_float2(widen(T{uint16_t(pair)}), widen(T{uint16_t(pair >> 16)}));
}

// For a kernel that has nothing to do before its inputs are ready. See queue.h.
DEVICE void begin_kernel() {
  let_next_start();
  await_inputs();
}

DEVICE int lane_index() { return threadIdx.x % WARP; }
DEVICE int warp_index() { return threadIdx.x / WARP; }

struct Sum {
  template <class T>
  DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Largest {
  DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  template <class T>
  DEVICE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Over each run of LANES lanes. All of them get the result.
template <int LANES = WARP, class T, class Combine>
DEVICE T warp_reduce(T value, Combine combine) {
  UNROLL
  for (int distance = LANES / 2; distance; distance /= 2)
    value = combine(value, shuffle_xor(value, distance));
  return value;
}

// Over a one-dimensional block of whole warps. All threads get the result. It is a barrier too.
template <class T, class Combine>
DEVICE T block_reduce(T value, Combine combine) {
  SHARED(T[WARP], parts);
  value = warp_reduce(value, combine);
  if (lane_index() == 0) parts[warp_index()] = value;
  __syncthreads();
  value = parts[0];
  for (unsigned i = 1; i < blockDim.x / WARP; i++) value = combine(value, parts[i]);
  __syncthreads();
  return value;
}

// Whether this block is the last of `blocks` to get here. That one may read what the others wrote
// before, with `load_fresh`. The counter starts at 0, and is left so.
DEVICE bool is_last_block(unsigned *counter, unsigned blocks) {
  SHARED(unsigned, arrived);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    arrived = atomicAdd(counter, 1u) + 1;
    if (arrived == blocks) *counter = 0;
    __threadfence();
  }
  __syncthreads();
  return arrived == blocks;
}

// A scalar that another block of this launch wrote, past any cache that is not coherent.
template <class T>
DEVICE T load_fresh(const T *from) {
  return *static_cast<const volatile T *>(from);
}

}  // namespace tolka
