#include "runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

using Work = std::vector<std::function<void()>>;

struct EmulatedGraph {
  Work nodes;
};
struct EmulatedStream {
  int device;
  Work queued = {};
};
struct EmulatedEvent {
  bool has_happened = false;
  std::chrono::steady_clock::time_point time;
};

namespace {

constexpr size_t PAGE = 4096;
constexpr int PINNED = -1, PAGEABLE = -2;

struct Allocation {
  size_t bytes;
  int device;
};

// Never destroyed, since other threads may still be at work when the process exits.
auto &mutex = *new std::recursive_mutex;
auto &allocations = *new std::map<const char *, Allocation>;
auto &streams = *new std::set<EmulatedStream *>;
auto &counts = *new std::map<std::string, int64_t>;
thread_local int current_device;

#define LOCKED std::lock_guard<std::recursive_mutex> lock(mutex)

int setting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text && *text ? atoi(text) : otherwise;
}

size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

// An allocation ends where a page that can never be touched begins.
#ifdef __SANITIZE_ADDRESS__
char *map(size_t bytes) { return static_cast<char *>(aligned_alloc(256, bytes)); }
void unmap(const char *memory, size_t) { free(const_cast<char *>(memory)); }
void protect(const char *, size_t, int) {}
#else
char *first_page(const char *memory) { return (char *)(uintptr_t(memory) / PAGE * PAGE); }
void protect(const char *memory, size_t bytes, int access) {
  mprotect(first_page(memory), whole_pages(bytes), access);
}
char *map(size_t bytes) {
  void *pages = mmap(nullptr, whole_pages(bytes) + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  char *memory = static_cast<char *>(pages) + whole_pages(bytes) - bytes;
  protect(memory, bytes, PROT_READ | PROT_WRITE);
  return memory;
}
void unmap(const char *memory, size_t bytes) {
  munmap(first_page(memory), whole_pages(bytes) + PAGE);
}
#endif

void protect_device(int device, int access) {
  for (auto &[memory, allocation] : allocations)
    if (allocation.device == device) protect(memory, allocation.bytes, access);
}

void drain(EmulatedStream *stream) {
  if (stream->queued.empty()) return;
  protect_device(stream->device, PROT_READ | PROT_WRITE);
  for (auto &work : stream->queued) work();
  stream->queued.clear();
  protect_device(stream->device, PROT_NONE);
}

emulatedError_t enqueue(EmulatedStream *stream, std::function<void()> work) {
  LOCKED;
  if (!streams.count(stream)) emulator::violation("work on a stream that does not exist");
  if (stream->device != current_device) emulator::violation("work on another device's stream");
  stream->queued.push_back(std::move(work));
  return emulatedSuccess;
}

int place_of(const void *pointer, size_t bytes) {
  LOCKED;
  const char *first = static_cast<const char *>(pointer);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return PAGEABLE;
  const char *end = (--found)->first + found->second.bytes;
  if (first >= end) return PAGEABLE;
  if (bytes > size_t(end - first)) emulator::violation("a copy past the end of an allocation");
  return found->second.device;
}

size_t total_bytes() { return size_t(setting("TOLKA_EMULATED_MEMORY_MB", 4096)) << 20; }

size_t free_bytes() {
  size_t used = 0;
  for (auto &[memory, allocation] : allocations)
    if (allocation.device == current_device) used += allocation.bytes;
  return used < total_bytes() ? total_bytes() - used : 0;
}

emulatedError_t allocate(void **result, size_t bytes, int device) {
  LOCKED;
  bytes = (bytes + 255) / 256 * 256;
  char *memory = device == PINNED || bytes <= free_bytes() ? map(bytes) : nullptr;
  if (!memory) return emulatedErrorMemoryAllocation;
  memset(memory, 0xff, bytes);
  if (device != PINNED) protect(memory, bytes, PROT_NONE);
  allocations[memory] = {bytes, device};
  counts["allocations"]++;
  if (device != PINNED) counts["bytes"] += bytes;
  *result = memory;
  return emulatedSuccess;
}

void check_direction(int to, int from, emulatedMemcpyKind kind) {
  if (kind == emulatedMemcpyDefault) return;
  if ((to >= 0) != (kind != emulatedMemcpyDeviceToHost) ||
      (from >= 0) != (kind != emulatedMemcpyHostToDevice))
    emulator::violation("a copy whose direction does not fit its pointers");
}

void count_copy(int to, int from, size_t bytes) {
  if ((to < 0) == (from < 0)) return;
  counts[from < 0 ? "uploads" : "downloads"]++;
  counts[from < 0 ? "bytes up" : "bytes down"] += bytes;
}

}  // namespace

const char *emulatedGetErrorString(emulatedError_t) { return "an emulated error"; }
emulatedError_t emulatedGetLastError() { return emulatedSuccess; }

emulatedError_t emulatedDriverGetVersion(int *version) {
  *version = setting("TOLKA_EMULATED_DEVICES", 1) < 0 ? 0 : 13000;
  return emulatedSuccess;
}

emulatedError_t emulatedGetDeviceCount(int *count) {
  int devices = setting("TOLKA_EMULATED_DEVICES", 1);
  if (devices <= 0) return devices ? emulatedErrorInsufficientDriver : emulatedErrorNoDevice;
  *count = devices;
  return emulatedSuccess;
}

emulatedError_t emulatedGetDevice(int *index) {
  *index = current_device;
  return emulatedSuccess;
}

emulatedError_t emulatedSetDevice(int index) {
  if (index < 0 || index >= setting("TOLKA_EMULATED_DEVICES", 1)) return emulatedErrorInvalidValue;
  current_device = index;
  return emulatedSuccess;
}

emulatedError_t emulatedDeviceSynchronize() {
  LOCKED;
  counts["waits"]++;
  for (EmulatedStream *stream : streams)
    if (stream->device == current_device) drain(stream);
  return emulatedSuccess;
}

emulatedError_t emulatedFuncGetAttributes(emulatedFuncAttributes *, const void *) {
  return emulatedSuccess;
}

emulatedError_t emulatedMemGetInfo(size_t *available, size_t *total) {
  LOCKED;
  *available = free_bytes();
  *total = total_bytes();
  return emulatedSuccess;
}

emulatedError_t emulatedMalloc(void **memory, size_t bytes) {
  *memory = nullptr;
  return bytes ? allocate(memory, bytes, current_device) : emulatedSuccess;
}

// CUDA's waits for the device first, but does not promise to.
emulatedError_t emulatedFree(void *memory) {
  LOCKED;
  if (!memory) return emulatedSuccess;
  auto found = allocations.find(static_cast<char *>(memory));
  if (found == allocations.end()) emulator::violation("freeing what was not allocated");
  if (found->second.device != PINNED) counts["bytes"] -= found->second.bytes;
  unmap(found->first, found->second.bytes);
  allocations.erase(found);
  return emulatedSuccess;
}

// It does not wait for the streams, which are all non-blocking.
emulatedError_t emulatedMemcpy(void *to, const void *from, size_t bytes, emulatedMemcpyKind kind) {
  LOCKED;
  int places[] = {place_of(to, bytes), place_of(from, bytes)};
  check_direction(places[0], places[1], kind);
  count_copy(places[0], places[1], bytes);
  counts["waits"]++;
  for (int device : places)
    if (device >= 0) protect_device(device, PROT_READ | PROT_WRITE);
  memcpy(to, from, bytes);
  for (int device : places)
    if (device >= 0) protect_device(device, PROT_NONE);
  return emulatedSuccess;
}

emulatedError_t emulatedMemcpyAsync(void *to, const void *from, size_t bytes,
                                    emulatedMemcpyKind kind, emulatedStream_t stream) {
  LOCKED;
  if (!bytes) return emulatedSuccess;
  int target = place_of(to, bytes), source = place_of(from, bytes);
  check_direction(target, source, kind);
  count_copy(target, source, bytes);
  if (source != PAGEABLE) return enqueue(stream, [=] { memcpy(to, from, bytes); });
  std::string staged(static_cast<const char *>(from), bytes);
  return enqueue(stream, [to, staged] { memcpy(to, staged.data(), staged.size()); });
}

emulatedError_t emulatedMemsetAsync(void *to, int value, size_t bytes, emulatedStream_t stream) {
  if (bytes && place_of(to, bytes) < 0) emulator::violation("setting memory of the host");
  return enqueue(stream, [=] { memset(to, value, bytes); });
}

emulatedError_t emulatedStreamCreateWithFlags(emulatedStream_t *stream, unsigned) {
  LOCKED;
  streams.insert(*stream = new EmulatedStream{current_device});
  return emulatedSuccess;
}

emulatedError_t emulatedStreamDestroy(emulatedStream_t stream) {
  LOCKED;
  drain(stream);
  streams.erase(stream);
  delete stream;
  return emulatedSuccess;
}

emulatedError_t emulatedStreamSynchronize(emulatedStream_t stream) {
  LOCKED;
  counts["waits"]++;
  if (stream) drain(stream);
  return emulatedSuccess;
}

emulatedError_t emulatedEventCreate(emulatedEvent_t *event) {
  *event = new EmulatedEvent;
  return emulatedSuccess;
}

emulatedError_t emulatedEventDestroy(emulatedEvent_t event) {
  delete event;
  return emulatedSuccess;
}

emulatedError_t emulatedEventRecord(emulatedEvent_t event, emulatedStream_t stream) {
  event->has_happened = false;
  return enqueue(stream, [=] { *event = {true, std::chrono::steady_clock::now()}; });
}

emulatedError_t emulatedEventElapsedTime(float *milliseconds, emulatedEvent_t start,
                                         emulatedEvent_t end) {
  if (!start->has_happened || !end->has_happened) return emulatedErrorInvalidValue;
  *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count();
  return emulatedSuccess;
}

emulatedError_t emulatedGraphCreate(emulatedGraph_t *graph, unsigned) {
  LOCKED;
  counts["builds"]++;
  *graph = new EmulatedGraph;
  return emulatedSuccess;
}

emulatedError_t emulatedGraphInstantiateWithFlags(emulatedGraphExec_t *executable,
                                                  emulatedGraph_t graph, unsigned long long) {
  LOCKED;
  counts["graphs"]++;
  *executable = new EmulatedGraph(*graph);
  if (emulator::hardware().fault & 32 && !graph->nodes.empty()) (*executable)->nodes.pop_back();
  return emulatedSuccess;
}

emulatedError_t emulatedGraphLaunch(emulatedGraphExec_t executable, emulatedStream_t stream) {
  LOCKED;
  counts["replays"]++;
  for (auto &node : executable->nodes) enqueue(stream, node);
  return emulatedSuccess;
}

emulatedError_t emulatedGraphDestroy(emulatedGraph_t graph) {
  delete graph;
  return emulatedSuccess;
}

emulatedError_t emulatedGraphExecDestroy(emulatedGraphExec_t executable) {
  LOCKED;
  counts["graphs"]--;
  return emulatedGraphDestroy(executable);
}

namespace emulator {

Hardware hardware() {
  int warp = setting("TOLKA_EMULATED_WARP", 32);
  int capability = setting("TOLKA_EMULATED_CAPABILITY", 90);
  int shared_kib = warp == 64 || capability < 80 ? 64 : capability == 90 ? 227 : 99;
  return {warp,
          capability,
          shared_kib << 10,
          setting("TOLKA_EMULATED_SEED", 0),
          setting("TOLKA_EMULATED_FAULT", 0),
          setting("TOLKA_EMULATED_MULTIPROCESSORS", 8)};
}

void violation(const char *what) {
  fprintf(stderr, "The emulated GPU saw %s\n", what);
  abort();
}

emulatedError_t allocate_pinned(void **memory, size_t bytes) {
  return allocate(memory, bytes, PINNED);
}

emulatedError_t free_pinned(void *memory) { return emulatedFree(memory); }

int device_holding(const void *memory) {
  int place = place_of(memory, 0);
  return place < 0 ? -1 : place;
}

emulatedError_t launch(dim3 grid, dim3 block, size_t shared_bytes, emulatedStream_t stream,
                       emulatedGraph_t graph, std::function<void()> thread) {
  if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) violation("too large a grid");
  if (block.x > 1024 || block.x % 32 || !block.x || block.y != 1 || block.z != 1)
    violation("a block that is not one row of 1 to 32 whole warps");
  auto kernel = [=] {
    counts["kernels"]++;
    run_grid(grid, block, shared_bytes, thread);
  };
  LOCKED;
  counts["launches"] += !graph;
  if (!graph) return enqueue(stream, kernel);
  graph->nodes.push_back(kernel);
  return emulatedSuccess;
}

}  // namespace emulator

void emulator_enqueue(void *stream, void (*function)(void *), const void *argument, size_t bytes) {
  const char *first = static_cast<const char *>(argument);
  std::vector<char> copy(first, first + bytes);
  enqueue(static_cast<EmulatedStream *>(stream), [=]() mutable { function(copy.data()); });
}

int64_t emulator_count(const char *name) {
  LOCKED;
  return counts[name];
}
