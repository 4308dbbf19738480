// A platform for backends/cuda/src that runs its kernels on the CPU, built by g++.
//
// It is strict where a GPU is lenient by luck. Work runs only when the host waits for it. A warp
// runs as far ahead of the others as barriers allow. New memory holds NaN, asynchronous copies land
// as late as they may, and the host cannot touch device memory. A violation aborts with a message.
//
// These variables are read at each use:
//   TOLKA_EMULATED_DEVICES     how many there are (1), or -1 for no driver
//   TOLKA_EMULATED_MEMORY_MB   of each (4096)
//   TOLKA_EMULATED_WARP        32, or 64 for a device like AMD's, with no tensor cores
//   TOLKA_EMULATED_CAPABILITY  90, or 75 for 64 KiB of shared memory and no bfloat16 tensor cores
//   TOLKA_EMULATED_MULTIPROCESSORS  which launches are sized for (8)
//   TOLKA_EMULATED_SEED        unless 0, shuffles the order of blocks, warps and lanes
//   TOLKA_EMULATED_FAULT       2: tensor cores are wrong; 32: graphs lose a node; -1: shuffles too
//   TOLKA_EMULATED_BLAS        the path of a mock BLAS library (none)
#pragma once

#include <stdlib.h>
#include <string.h>

#include <functional>

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)

#define GPU(name) emulated##name
#define UNROLL
#define SHARED(type, name)        \
  static char name##_declaration; \
  auto &name =                    \
      *static_cast<tolka::Same<type> *>(emulator::shared(&name##_declaration, sizeof(type)))
#define TOLKA_TENSOR_CORES 1

#define EMULATED_VECTORS(name, T)                            \
  struct alignas(2 * sizeof(T)) name##2 {                    \
    T x, y;                                                  \
  };                                                         \
  struct alignas(4 * sizeof(T)) name##4 {                    \
    T x, y, z, w;                                            \
  };                                                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)

// One kernel runs at a time in a process.
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

void sync_warp();
void barrier();
void await_inputs();
void *shared(const void *declaration, size_t bytes);
char *dynamic_shared();
void require_shared(const void *pointer, size_t bytes);
void copy_later(void *to, const void *from);
void commit_copies();
void await_copies(int pending);
void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, bool is_half);
void multiply(int32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void load_matrices(uint32_t (&parts)[4], const void *row, bool is_transposed);
uint64_t shuffle(uint64_t bits, int lane);
uint32_t ballot(bool vote);

template <class To, class From>
To bits_as(From value) {
  To result = {};
  memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class T>
T update(T *address, T value) {
  T old = *address;
  *address = value;
  return old;
}

}  // namespace emulator

inline void __syncthreads() { emulator::barrier(); }
inline void __threadfence() {}
inline float __uint_as_float(uint32_t x) { return emulator::bits_as<float>(x); }
inline float __int_as_float(int32_t x) { return emulator::bits_as<float>(x); }
inline uint32_t __float_as_uint(float x) { return emulator::bits_as<uint32_t>(x); }
inline int32_t __float_as_int(float x) { return emulator::bits_as<int32_t>(x); }
inline int32_t __float2int_rn(float x) {
  return x != x ? 0 : int32_t(lrint(fmin(fmax(x, INT32_MIN), INT32_MAX)));
}
inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(int(x)); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }

#define EMULATED_ATOMICS(T)                                                   \
  inline T atomicAdd(T *to, T x) { return emulator::update<T>(to, *to + x); } \
  inline T atomicExch(T *to, T x) { return emulator::update<T>(to, x); }
EMULATED_ATOMICS(int)
EMULATED_ATOMICS(unsigned)
EMULATED_ATOMICS(unsigned long long)
EMULATED_ATOMICS(float)
inline int atomicMax(int *to, int x) { return emulator::update(to, x > *to ? x : *to); }
inline unsigned atomicMax(unsigned *to, unsigned x) {
  return emulator::update(to, x > *to ? x : *to);
}

namespace tolka {

constexpr const char *PLATFORM = "CUDA", *VENDOR = "NVIDIA";
constexpr const char *COLLECTIVE_LIBRARY = "libemulated_collectives.so";
constexpr const char *COLLECTIVE_PACKAGE = "the mock library";
constexpr int OLDEST_CAPABILITY = 75;
constexpr emulatedError_t NO_MEMORY = emulatedErrorMemoryAllocation;
constexpr emulatedError_t NO_KERNELS = emulatedErrorNoKernels;

inline std::vector<const char *> blas_libraries() {
  if (const char *path = getenv("TOLKA_EMULATED_BLAS")) return {path};
  return {};
}

inline emulatedError_t allocate_pinned(void **memory, size_t bytes) {
  return emulator::allocate_pinned(memory, bytes);
}
inline emulatedError_t free_pinned(void *memory) { return emulator::free_pinned(memory); }
inline int device_holding(const void *memory) { return emulator::device_holding(memory); }
inline bool thread_has_device() { return true; }

inline emulatedError_t read_properties(int, Device *device) {
  emulator::Hardware found = emulator::hardware();
  snprintf(device->name, sizeof device->name, "Emulated GPU with warps of %d", found.warp);
  snprintf(device->architecture, sizeof device->architecture, "sm_%d", found.capability);
  device->capability = found.capability;
  device->multiprocessors = found.multiprocessors;
  device->shared_bytes = found.shared_bytes;
  device->tensor_cores = found.warp == 32;
  device->bfloat16_tensor_cores = found.warp == 32 && found.capability >= 80;
  device->overlaps_kernels = found.warp == 32 && found.capability >= 90;
  return emulatedSuccess;
}

struct Destination {
  emulatedStream_t stream = nullptr;
  emulatedGraph_t graph = nullptr;
  emulatedGraphNode_t last = nullptr;
};

template <class... Parameters>
emulatedError_t start_kernel(Destination &to, bool overlaps, void (*kernel)(Parameters...),
                             dim3 grid, dim3 block, size_t shared_bytes, Parameters... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "A kernel's arguments are limited");
  if (overlaps && emulator::hardware().capability < 90) emulator::violation("kernels that overlap");
  return emulator::launch(grid, block, shared_bytes, to.stream, to.graph,
                          [=] { kernel(arguments...); });
}

inline void let_next_start() {}
inline void await_inputs() { emulator::await_inputs(); }
inline void prefetch(const void *) {}

inline char *dynamic_shared() { return emulator::dynamic_shared(); }

inline void assume_aligned(const void *pointer, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes) emulator::violation("a misaligned access");
}
inline void sync_warp() { emulator::sync_warp(); }
inline uint32_t ballot(bool vote) { return emulator::ballot(vote); }
template <class T>
T shuffle(T value, int lane) {
  return emulator::bits_as<T>(emulator::shuffle(emulator::bits_as<uint64_t>(value), lane));
}
template <class T>
T shuffle_xor(T value, int mask) {
  if (mask >= WARP) emulator::violation("a shuffle beyond the warp");
  return shuffle(value, int(threadIdx.x) ^ mask);
}

inline uint4 load_streaming(const void *from) {
  assume_aligned(from, 16);
  return *static_cast<const uint4 *>(from);
}

inline int32_t dot4(uint32_t a, uint32_t b, int32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

inline float widen(Half x) { return emulator::bits_as<_Float16>(x.bits); }

template <class T>
uint32_t narrow_pair(float low, float high) {
  using emulator::bits_as;
  if constexpr (IS_HALF<T>)
    return bits_as<uint16_t>(_Float16(low)) | uint32_t(bits_as<uint16_t>(_Float16(high))) << 16;
  else
    return round_to_bfloat16(__float_as_uint(low)) | round_to_bfloat16(__float_as_uint(high)) << 16;
}

template <class T>
void mma_16x8x16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::multiply(sums, a, b0, b1, IS_HALF<T>);
}
inline void mma_16x8x32(int32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulator::multiply(sums, a, b0, b1);
}
inline void load_matrices(uint32_t (&parts)[4], const void *row) {
  emulator::load_matrices(parts, row, false);
}
inline void load_matrices_transposed(uint32_t (&parts)[4], const void *row) {
  emulator::load_matrices(parts, row, true);
}

inline void copy_async(void *to, const void *from, bool is_present = true) {
  assume_aligned(to, 16);
  assume_aligned(from, 16);
  if (!from) emulator::violation("an asynchronous copy from a null pointer");
  emulator::copy_later(to, is_present ? from : nullptr);
}
inline void commit_copies() { emulator::commit_copies(); }
template <int PENDING>
void await_copies() {
  emulator::await_copies(PENDING);
}

}  // namespace tolka
