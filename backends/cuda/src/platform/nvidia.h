// All that is NVIDIA's alone, for compute capability 7.5 and up. Include gpu.h instead.
#pragma once

#include <cuda_runtime.h>
#include <dlfcn.h>

#include <algorithm>
#include <iterator>
#include <set>

// GPU(Malloc) is cudaMalloc here, and hipMalloc on AMD.
#define GPU(name) cuda##name
#define UNROLL _Pragma("unroll")
#define SHARED(type, name) __shared__ __align__(16) tolka::Same<type> name

#ifdef TOLKA_PORTABLE_KERNELS
#define TOLKA_TENSOR_CORES 0
#else
#define TOLKA_TENSOR_CORES 1
#endif

namespace tolka {

constexpr const char *PLATFORM = "CUDA", *VENDOR = "NVIDIA";
constexpr const char *COLLECTIVE_LIBRARY = "libnccl.so.2";
constexpr const char *COLLECTIVE_PACKAGE = "NCCL, as with pip install nvidia-nccl-cu13";
constexpr int OLDEST_CAPABILITY = 75;
constexpr cudaError_t NO_MEMORY = cudaErrorMemoryAllocation;
constexpr cudaError_t NO_KERNELS = cudaErrorNoKernelImageForDevice;

// cuBLASLt has its own runtime inside, so either version suits any build.
inline std::vector<const char *> blas_libraries() {
  if (CUDART_VERSION < 13000) return {"libcublasLt.so.12", "libcublasLt.so.13"};
  return {"libcublasLt.so.13", "libcublasLt.so.12"};
}

inline cudaError_t allocate_pinned(void **memory, size_t bytes) {
  return cudaHostAlloc(memory, bytes, cudaHostAllocDefault);
}
inline cudaError_t free_pinned(void *memory) { return cudaFreeHost(memory); }

inline cudaError_t read_properties(int index, Device *device) {
  cudaDeviceProp found;
  if (cudaError_t error = cudaGetDeviceProperties(&found, index)) return error;
  snprintf(device->name, sizeof device->name, "%s", found.name);
  device->capability = 10 * found.major + found.minor;
  snprintf(device->architecture, sizeof device->architecture, "sm_%d", device->capability);
  device->multiprocessors = found.multiProcessorCount;
  device->shared_bytes = int32_t(found.sharedMemPerBlockOptin);
  device->tensor_cores = TOLKA_TENSOR_CORES;
  // A newer device also runs a build for 7.5 alone, which lacks the newer instructions.
  constexpr int BUILT_FOR[] = {__CUDA_ARCH_LIST__};
  int newest = *std::max_element(std::begin(BUILT_FOR), std::end(BUILT_FOR));
  int major = std::min(found.major, newest / 100);
  device->bfloat16_tensor_cores = TOLKA_TENSOR_CORES && major >= 8;
  device->overlaps_kernels = CUDART_VERSION >= 12030 && major >= 9;
  return cudaSuccess;
}

// The device that holds this memory, or -1.
inline int device_holding(const void *memory) {
  cudaPointerAttributes found;
  if (cudaPointerGetAttributes(&found, memory) != cudaSuccess) return -1;
  return found.type == cudaMemoryTypeDevice || found.type == cudaMemoryTypeManaged ? found.device
                                                                                   : -1;
}

// The runtime names device 0 for a thread that has none, and selecting that would take memory
// there. Only the driver tells the two apart.
inline bool thread_has_device() {
  static void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
  static void *current = driver ? dlsym(driver, "cuCtxGetCurrent") : nullptr;
  void *context = nullptr;
  return current && reinterpret_cast<int (*)(void **)>(current)(&context) == 0 && context;
}

// The limit is shared by all threads, so it is raised to all that the device has, never to less.
inline cudaError_t allow_all_shared_memory(const void *kernel) {
  cudaFuncAttributes found;
  int device, bytes;
  if (cudaError_t error = cudaGetDevice(&device)) return error;
  static thread_local std::set<std::pair<int, const void *>> raised;
  if (raised.count({device, kernel})) return cudaSuccess;
  if (cudaError_t error = cudaFuncGetAttributes(&found, kernel)) return error;
  if (cudaError_t error =
          cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device))
    return error;
  bytes -= int(found.sharedSizeBytes);
  if (cudaError_t error =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes))
    return error;
  raised.insert({device, kernel});
  return cudaSuccess;
}

// A stream, or else a graph that is being built as one chain.
struct Destination {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t last = nullptr;
};

inline cudaError_t add_kernel(Destination &to, bool overlaps, const cudaKernelNodeParams &kernel) {
  cudaGraphNode_t before = to.last;
  if (!overlaps || !before)
    return cudaGraphAddKernelNode(&to.last, to.graph, &before, before ? 1 : 0, &kernel);
#if CUDART_VERSION >= 12030
  if (cudaError_t error = cudaGraphAddKernelNode(&to.last, to.graph, nullptr, 0, &kernel))
    return error;
  cudaGraphEdgeData edge = {};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
#if CUDART_VERSION >= 13000
  return cudaGraphAddDependencies(to.graph, &before, &to.last, &edge, 1);
#else
  return cudaGraphAddDependencies_v2(to.graph, &before, &to.last, &edge, 1);
#endif
#else
  return cudaErrorNotSupported;
#endif
}

// If it `overlaps` the kernel before it, that is a programmatic dependent launch.
template <class... Parameters>
cudaError_t start_kernel(Destination &to, bool overlaps, void (*kernel)(Parameters...), dim3 grid,
                         dim3 block, size_t shared_bytes, Parameters... arguments) {
  void *function = reinterpret_cast<void *>(kernel), *pointers[] = {&arguments...};
  // Static and dynamic memory may pass 48 KiB together only on request.
  if (shared_bytes > 24 << 10)
    if (cudaError_t error = allow_all_shared_memory(function)) return error;
  if (to.graph)
    return add_kernel(to, overlaps,
                      {function, grid, block, unsigned(shared_bytes), pointers, nullptr});
  cudaLaunchAttribute early = {};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {grid, block, shared_bytes, to.stream, &early, overlaps};
  return cudaLaunchKernelExC(&config, function, pointers);
}

// The next kernel may start once every block of this one has said so, or has ended.
DEVICE void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
// Wait until the kernel before this one has ended.
DEVICE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Ask for 128 bytes to be brought to the second-level cache. That is safe before `await_inputs`.
DEVICE void prefetch(const void *line) { asm volatile("prefetch.global.L2 [%0];" ::"l"(line)); }

DEVICE char *dynamic_shared() {
  extern __shared__ __align__(128) char dynamic_shared_memory[];
  return dynamic_shared_memory;
}

DEVICE void assume_aligned(const void *, size_t) {}
DEVICE void sync_warp() { __syncwarp(); }
DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}
template <class T>
DEVICE T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(~0u, value, mask);
}

// 16 bytes that no kernel in flight writes, and that are read once.
DEVICE uint4 load_streaming(const void *from) { return __ldcs(static_cast<const uint4 *>(from)); }

// `sum` plus the four products of signed bytes.
DEVICE int32_t dot4(uint32_t a, uint32_t b, int32_t sum) { return __dp4a(int(a), int(b), sum); }

// Good to two units in the last place.
DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE float widen(Half x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

template <class T>
DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  if constexpr (IS_HALF<T>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  if constexpr (IS_HALF<T>)
    asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
        : "=r"(pair)
        : "f"(low), "f"(high));
  else
    pair = round_to_bfloat16(__float_as_uint(low)) | round_to_bfloat16(__float_as_uint(high)) << 16;
#endif
  return pair;
}

#if TOLKA_TENSOR_CORES

// Of bfloat16, the functions below need `bfloat16_tensor_cores`.

// sums (16 x 8) += a (16 x 16) b (16 x 8). With g = lane / 4 and t = lane % 4, a lane holds
//   a[0], a[1]: rows g and g + 8 at depths 2t, 2t + 1;  a[2], a[3]: the same, 8 deeper
//   b0: column g at depths 2t, 2t + 1;  b1: the same, 8 deeper
//   sums[0], sums[1]: row g, columns 2t and 2t + 1;  sums[2], sums[3]: row g + 8
template <class T>
DEVICE void mma_16x8x16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
#define TOLKA_MMA(type)                                                     \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (IS_HALF<T>)
    TOLKA_MMA("f16");
  else
    TOLKA_MMA("bf16");
#undef TOLKA_MMA
#else
  if constexpr (!IS_HALF<T>) __trap();
  UNROLL
  for (int i = 0; i < 2; i++)
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
#endif
}

// The same for signed bytes: a register holds depths 4t to 4t + 3, and the second ones are 16
// deeper.
DEVICE void mma_16x8x32(int32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  UNROLL
  for (int i = 0; i < 4; i++)
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
                 : "r"(a[i]), "r"(i < 2 ? b0 : b1));
#endif
}

DEVICE uint32_t shared_address(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

// Four 8 x 8 matrices of 16-bit numbers in shared memory. Lane 8i + r names row r of matrix i,
// aligned to 16 bytes. `parts[i]` gets row g, columns 2t and 2t + 1, of matrix i or its transpose.
DEVICE void load_matrices(uint32_t (&parts)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}
DEVICE void load_matrices_transposed(uint32_t (&parts)[4], const void *row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(parts[0]), "=r"(parts[1]), "=r"(parts[2]), "=r"(parts[3])
               : "r"(shared_address(row))
               : "memory");
}

#endif

// Start copying 16 aligned bytes to shared memory, or zeros unless `is_present`. `from` must be an
// address in global memory either way. `await_copies<N>` waits for all but this thread's newest N
// committed groups. Other threads see the bytes after a barrier.
#if TOLKA_TENSOR_CORES && __CUDA_ARCH__ >= 800
DEVICE void copy_async(void *to, const void *from, bool is_present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(is_present ? 16 : 0)
               : "memory");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#else
DEVICE void copy_async(void *to, const void *from, bool is_present = true) {
  *static_cast<uint4 *>(to) = is_present ? *static_cast<const uint4 *>(from) : uint4{0, 0, 0, 0};
}
DEVICE void commit_copies() {}
template <int PENDING>
DEVICE void await_copies() {}
#endif

}  // namespace tolka
