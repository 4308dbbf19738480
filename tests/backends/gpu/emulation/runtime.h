// The emulator's host side: the part of CUDA's runtime API that the backend uses.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <functional>

struct dim3 {
  constexpr dim3(unsigned across = 1, unsigned down = 1, unsigned deep = 1)
      : x(across), y(down), z(deep) {}
  unsigned x, y, z;
};

enum emulatedError_t {
  emulatedSuccess = 0,
  emulatedErrorInvalidValue = 1,
  emulatedErrorMemoryAllocation = 2,
  emulatedErrorInsufficientDriver = 35,
  emulatedErrorNoDevice = 100,
  emulatedErrorNoKernels = 209,
};
enum emulatedMemcpyKind {
  emulatedMemcpyHostToDevice = 1,
  emulatedMemcpyDeviceToHost,
  emulatedMemcpyDeviceToDevice,
  emulatedMemcpyDefault
};
enum { emulatedStreamNonBlocking = 1 };

using emulatedStream_t = struct EmulatedStream *;
using emulatedEvent_t = struct EmulatedEvent *;
using emulatedGraph_t = struct EmulatedGraph *;
using emulatedGraphExec_t = struct EmulatedGraph *;
using emulatedGraphNode_t = void *;
struct emulatedFuncAttributes {};

const char *emulatedGetErrorString(emulatedError_t error);
emulatedError_t emulatedGetLastError();
emulatedError_t emulatedDriverGetVersion(int *version);
emulatedError_t emulatedGetDeviceCount(int *count);
emulatedError_t emulatedGetDevice(int *index);
emulatedError_t emulatedSetDevice(int index);
emulatedError_t emulatedDeviceSynchronize();
emulatedError_t emulatedFuncGetAttributes(emulatedFuncAttributes *attributes, const void *kernel);

emulatedError_t emulatedMemGetInfo(size_t *free_bytes, size_t *total_bytes);
emulatedError_t emulatedMalloc(void **memory, size_t bytes);
emulatedError_t emulatedFree(void *memory);
emulatedError_t emulatedMemcpy(void *to, const void *from, size_t bytes, emulatedMemcpyKind kind);
emulatedError_t emulatedMemcpyAsync(void *to, const void *from, size_t bytes,
                                    emulatedMemcpyKind kind, emulatedStream_t stream);
emulatedError_t emulatedMemsetAsync(void *to, int value, size_t bytes, emulatedStream_t stream);

emulatedError_t emulatedStreamCreateWithFlags(emulatedStream_t *stream, unsigned flags);
emulatedError_t emulatedStreamDestroy(emulatedStream_t stream);
emulatedError_t emulatedStreamSynchronize(emulatedStream_t stream);
emulatedError_t emulatedEventCreate(emulatedEvent_t *event);
emulatedError_t emulatedEventDestroy(emulatedEvent_t event);
emulatedError_t emulatedEventRecord(emulatedEvent_t event, emulatedStream_t stream);
emulatedError_t emulatedEventElapsedTime(float *milliseconds, emulatedEvent_t start,
                                         emulatedEvent_t end);

emulatedError_t emulatedGraphCreate(emulatedGraph_t *graph, unsigned flags);
emulatedError_t emulatedGraphInstantiateWithFlags(emulatedGraphExec_t *executable,
                                                  emulatedGraph_t graph, unsigned long long flags);
emulatedError_t emulatedGraphLaunch(emulatedGraphExec_t executable, emulatedStream_t stream);
emulatedError_t emulatedGraphDestroy(emulatedGraph_t graph);
emulatedError_t emulatedGraphExecDestroy(emulatedGraphExec_t executable);

namespace emulator {

struct Hardware {
  int warp, capability, shared_bytes, seed, fault, multiprocessors;
};

Hardware hardware();
[[noreturn]] void violation(const char *what);
emulatedError_t allocate_pinned(void **memory, size_t bytes);
emulatedError_t free_pinned(void *memory);
int device_holding(const void *memory);
emulatedError_t launch(dim3 grid, dim3 block, size_t shared_bytes, emulatedStream_t stream,
                       emulatedGraph_t graph, std::function<void()> thread);
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread);

}  // namespace emulator

// For tests and mock libraries.
#pragma GCC visibility push(default)
extern "C" {
// Run `function` on a copy of `bytes` at `argument`, in the stream's order, with device memory
// open.
void emulator_enqueue(void *stream, void (*function)(void *), const void *argument, size_t bytes);
// "kernels" that ran, "launches" of single kernels, "builds" and "replays" of graphs, "waits",
// "uploads", "downloads", "bytes up", "bytes down", "allocations", and live "graphs" or "bytes".
int64_t emulator_count(const char *name);
}
#pragma GCC visibility pop
