// The HIP counterpart of nvidia.h, which says what each name means. Include gpu.h instead.
#pragma once

#include <hip/hip_runtime.h>
#include <string.h>

#define GPU(name) hip##name
#define UNROLL _Pragma("unroll")
#define SHARED(type, name) __shared__ __attribute__((aligned(16))) tolka::Same<type> name
#define TOLKA_TENSOR_CORES 0

namespace tolka {

constexpr const char *PLATFORM = "ROCm", *VENDOR = "AMD";
constexpr const char *COLLECTIVE_LIBRARY = "librccl.so.1";
constexpr const char *COLLECTIVE_PACKAGE = "RCCL, from ROCm";
constexpr int OLDEST_CAPABILITY = 0;
constexpr hipError_t NO_MEMORY = hipErrorOutOfMemory;
constexpr hipError_t NO_KERNELS = hipErrorNoBinaryForGpu;

// hipBLAS must share this build's runtime, and before ROCm 6 it had other types.
inline std::vector<const char *> blas_libraries() {
  if (HIP_VERSION_MAJOR < 6) return {};
  return {HIP_VERSION_MAJOR == 6 ? "libhipblas.so.2" : "libhipblas.so.3"};
}

inline hipError_t allocate_pinned(void **memory, size_t bytes) {
  return hipHostMalloc(memory, bytes, hipHostMallocDefault);
}
inline hipError_t free_pinned(void *memory) { return hipHostFree(memory); }

inline hipError_t read_properties(int index, Device *device) {
  hipDeviceProp_t found;
  if (hipError_t error = hipGetDeviceProperties(&found, index)) return error;
  snprintf(device->name, sizeof device->name, "%s", found.name);
  snprintf(device->architecture, sizeof device->architecture, "%.*s",
           int(strcspn(found.gcnArchName, ":")), found.gcnArchName);
  device->capability = 10 * found.major + found.minor;
  device->multiprocessors = found.multiProcessorCount;
  device->shared_bytes = int32_t(found.sharedMemPerBlock);
  device->tensor_cores = device->bfloat16_tensor_cores = device->overlaps_kernels = false;
  return hipSuccess;
}

inline int device_holding(const void *memory) {
  hipPointerAttribute_t found;
  if (hipPointerGetAttributes(&found, memory) != hipSuccess) return -1;
#if HIP_VERSION_MAJOR >= 6
  return found.type == hipMemoryTypeDevice ? found.device : -1;
#else
  return found.memoryType == hipMemoryTypeDevice ? found.device : -1;
#endif
}

inline bool thread_has_device() { return true; }

struct Destination {
  hipStream_t stream = nullptr;
  hipGraph_t graph = nullptr;
  hipGraphNode_t last = nullptr;
};

template <class... Parameters>
hipError_t start_kernel(Destination &to, bool, void (*kernel)(Parameters...), dim3 grid, dim3 block,
                        size_t shared_bytes, Parameters... arguments) {
  void *function = reinterpret_cast<void *>(kernel), *pointers[] = {&arguments...};
  if (!to.graph) return hipLaunchKernel(function, grid, block, pointers, shared_bytes, to.stream);
  hipKernelNodeParams node = {};
  node.func = function;
  node.gridDim = grid;
  node.blockDim = block;
  node.sharedMemBytes = unsigned(shared_bytes);
  node.kernelParams = pointers;
  hipGraphNode_t before = to.last;
  return hipGraphAddKernelNode(&to.last, to.graph, before ? &before : nullptr, before ? 1 : 0,
                               &node);
}

DEVICE void let_next_start() {}
DEVICE void await_inputs() {}
DEVICE void prefetch(const void *) {}

DEVICE char *dynamic_shared() {
  extern __shared__ __attribute__((aligned(16))) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

DEVICE void assume_aligned(const void *, size_t) {}
DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE uint32_t ballot(bool vote) { return uint32_t(__ballot(vote) >> (__lane_id() & WARP)); }
template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl(value, lane % WARP, WARP);
}
template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor(value, mask, WARP);
}

DEVICE uint4 load_streaming(const void *from) { return *static_cast<const uint4 *>(from); }

DEVICE int32_t dot4(uint32_t a, uint32_t b, int32_t sum) {
#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || \
    defined(__gfx1030__)
  return __builtin_amdgcn_sdot4(int(a), int(b), sum, false);
#else
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
#endif
}

DEVICE float fast_exp2(float x) { return exp2f(x); }

DEVICE float widen(Half x) { return __builtin_bit_cast(_Float16, x.bits); }

template <class T>
DEVICE uint32_t narrow_pair(float low, float high) {
  if constexpr (IS_HALF<T>)
    return __builtin_bit_cast(uint16_t, _Float16(low)) |
           uint32_t(__builtin_bit_cast(uint16_t, _Float16(high))) << 16;
  else
    return round_to_bfloat16(__float_as_uint(low)) | round_to_bfloat16(__float_as_uint(high)) << 16;
}

DEVICE void copy_async(void *to, const void *from, bool is_present = true) {
  *static_cast<uint4 *>(to) =
      is_present ? *static_cast<const uint4 *>(from) : make_uint4(0, 0, 0, 0);
}
DEVICE void commit_copies() {}
template <int PENDING>
DEVICE void await_copies() {}

}  // namespace tolka
