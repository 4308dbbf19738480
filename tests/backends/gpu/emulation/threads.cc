// A block's threads as fibers, and the instructions that they execute together.
#include <stdlib.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "gpu.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(memory, bytes)
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Save the registers that a call keeps, store the stack pointer, and go on from another one.
extern "C" void switch_stack(void **saved, void *next);
asm(R"(
  .pushsection .text
  .hidden switch_stack
  .globl switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator {
namespace {

using tolka::WARP;

// Not a power of two, so that the tops of the stacks fall into different cache sets.
constexpr size_t STACK_BYTES = (64 << 10) + 320, SHARED_BYTES = 256 << 10, MAX_THREADS = 1024;
constexpr size_t STATIC_SHARED_BYTES = 48 << 10, RED_ZONE = 128;

enum State { STARTED, EXITED, BARRIER, SYNC, SHUFFLE, BALLOT, MULTIPLY, LOAD_MATRICES };

struct Copy {
  void *to;
  const void *from;
  int group;
};

struct Fiber {
  void *stack;
  State state;
  bool has_inputs;
  int committed_groups;
  std::vector<Copy> copies;
};

// What the lanes hand in for one instruction. There are two, since a lane may start on the next
// instruction before another has read the last.
union Exchange {
  uint64_t words[WARP];
  const uint16_t *rows[WARP];
  struct {
    float a[16][16], b[8][16];
  } floats;
  struct {
    int8_t a[16][32], b[8][32];
  } bytes;
};

struct Declaration {
  const void *key;
  char *memory;
};

Hardware device;
const std::function<void()> *body;
Fiber fibers[MAX_THREADS];
Exchange exchanges[2];
int turn, position, first_thread, lane_order[WARP];
void *scheduler;
alignas(128) char shared_memory[SHARED_BYTES];
size_t dynamic_bytes, static_bytes, shared_end;
std::vector<Declaration> declarations;

void resume(void **saved) {
  if (++position == WARP) return switch_stack(saved, scheduler);
  threadIdx.x = first_thread + lane_order[position];
  switch_stack(saved, fibers[threadIdx.x].stack);
}

void pause(State state) {
  Fiber &fiber = fibers[threadIdx.x];
  fiber.state = state;
  resume(&fiber.stack);
}

void run_thread() {
  (*body)();
  if (!fibers[threadIdx.x].has_inputs) violation("a thread that never waits for its inputs");
  pause(EXITED);
}

void start_fiber(unsigned index) {
  static char *stacks =
      static_cast<char *>(mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0));
  // Six registers, where to return to, and a gap that aligns the stack as a call would.
  void **top = reinterpret_cast<void **>(stacks + (index + 1) * STACK_BYTES) - 8;
  ASAN_UNPOISON_MEMORY_REGION(top - 64, 72 * sizeof(void *));
  top[0] = top[5] = top[7] = nullptr;
  top[6] = reinterpret_cast<void *>(run_thread);
  Fiber &fiber = fibers[index];
  fiber.stack = top;
  fiber.state = STARTED;
  fiber.has_inputs = false;
  fiber.committed_groups = 0;
  fiber.copies.clear();
}

// Run a warp to the next barrier. Returns false if it ended instead.
bool run_warp(int warp) {
  first_thread = warp * WARP;
  const Fiber *lanes = fibers + first_thread;
  for (;; turn ^= 1) {
    position = -1;
    resume(&scheduler);
    unsigned states = 0;
    for (int lane = 0; lane < WARP; lane++) states |= 1 << lanes[lane].state;
    if (states & (states - 1)) violation("lanes of a warp part ways at a barrier or a shuffle");
    if (lanes->state == BARRIER || lanes->state == EXITED) return lanes->state == BARRIER;
  }
}

void run_block(std::vector<int> &warps, std::minstd_rand &random) {
  ASAN_UNPOISON_MEMORY_REGION(shared_memory, dynamic_bytes);
  memset(shared_memory, 0xff, dynamic_bytes);
  declarations.clear();
  static_bytes = 0;
  shared_end = dynamic_bytes;
  for (unsigned thread = 0; thread < blockDim.x; thread++) start_fiber(thread);
  for (size_t waiting = 1; waiting;) {
    if (device.seed) {
      std::shuffle(warps.begin(), warps.end(), random);
      std::shuffle(lane_order, lane_order + WARP, random);
    }
    waiting = std::count_if(warps.begin(), warps.end(), run_warp);
    if (waiting && waiting < warps.size()) violation("a barrier that some warps never reach");
  }
}

// The caller fills in its lane's part, and then all parts are there.
template <class Fill>
const Exchange &exchange(State instruction, Fill fill) {
  Exchange &parts = exchanges[turn];
  fill(parts, threadIdx.x % WARP);
  pause(instruction);
  return parts;
}

void require_tensor_cores(int capability) {
  if (device.warp != 32 || device.capability < capability)
    violation("a matrix instruction that the device lacks");
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread) {
  device = hardware();
  if (shared_bytes > size_t(device.shared_bytes)) violation("too much shared memory");
  ASAN_POISON_MEMORY_REGION(shared_memory, SHARED_BYTES);
  gridDim = grid;
  blockDim = block;
  threadIdx = {0, 0, 0};
  body = &thread;
  dynamic_bytes = shared_bytes;
  std::minstd_rand random(device.seed);
  std::vector<size_t> blocks(size_t(grid.x) * grid.y * grid.z);
  std::vector<int> warps(block.x / WARP);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::iota(warps.begin(), warps.end(), 0);
  std::iota(lane_order, lane_order + WARP, 0);
  if (device.seed) std::shuffle(blocks.begin(), blocks.end(), random);
  for (size_t index : blocks) {
    blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
    run_block(warps, random);
  }
}

void await_inputs() { fibers[threadIdx.x].has_inputs = true; }
void barrier() { pause(BARRIER); }
void sync_warp() { pause(SYNC); }
char *dynamic_shared() { return shared_memory; }

void *shared(const void *key, size_t bytes) {
  for (const Declaration &declaration : declarations)
    if (declaration.key == key) return declaration.memory;
  char *memory = shared_memory + tolka::round_up(shared_end, 16) + RED_ZONE;
  shared_end = memory + bytes - shared_memory;
  static_bytes += tolka::round_up(bytes, 16);
  if (static_bytes > STATIC_SHARED_BYTES ||
      static_bytes + dynamic_bytes > size_t(device.shared_bytes))
    violation("too much shared memory");
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
  declarations.push_back({key, memory});
  return memset(memory, 0xff, bytes);
}

void require_shared(const void *pointer, size_t bytes) {
  if (uintptr_t(pointer) < uintptr_t(shared_memory) ||
      uintptr_t(pointer) + bytes > uintptr_t(shared_memory) + shared_end)
    violation("an address outside the block's shared memory");
}

void copy_later(void *to, const void *from) {
  require_shared(to, 16);
  memset(to, 0xff, 16);
  Fiber &fiber = fibers[threadIdx.x];
  fiber.copies.push_back({to, from, fiber.committed_groups});
}

void commit_copies() { fibers[threadIdx.x].committed_groups++; }

void await_copies(int pending) {
  Fiber &fiber = fibers[threadIdx.x];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.committed_groups - pending; ++copy)
    copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

uint64_t shuffle(uint64_t bits, int source) {
  auto &all = exchange(SHUFFLE, [&](Exchange &parts, int lane) { parts.words[lane] = bits; });
  return device.fault == -1 ? bits : all.words[source & (WARP - 1)];
}

uint32_t ballot(bool vote) {
  auto &all = exchange(BALLOT, [&](Exchange &parts, int lane) { parts.words[lane] = vote; });
  uint32_t votes = 0;
  for (int lane = 0; lane < WARP; lane++) votes |= uint32_t(all.words[lane]) << lane;
  return votes;
}

// The layouts below are those of the PTX manual's "Matrix Fragments for mma.m16n8k16" and "for
// mma.m16n8k32", element by element, with its groupID as `group` and threadID_in_group as `member`.

void multiply(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, bool is_half) {
  require_tensor_cores(is_half ? 75 : 80);
  int group = threadIdx.x % WARP >> 2, member = threadIdx.x % 4;
  auto element = [&](uint32_t pair, int i) {
    uint16_t bits = uint16_t(pair >> i % 2 * 16);
    return is_half ? tolka::widen(tolka::Half{bits}) : tolka::widen(tolka::Bfloat16{bits});
  };
  auto &all = exchange(MULTIPLY, [&](Exchange &parts, int) {
    for (int i = 0; i < 8; i++) {
      int row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
      parts.floats.a[row][member * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element(a[i / 2], i);
    }
    for (int i = 0; i < 4; i++)
      parts.floats.b[group][member * 2 + (i & 1) + (i < 2 ? 0 : 8)] = element(i < 2 ? b0 : b1, i);
  });
  for (int i = 0; i < 4; i++) {
    const float *row = all.floats.a[i < 2 ? group : group + 8];
    const float *column = all.floats.b[member * 2 + (i & 1)];
    float parts[4] = {};
    for (int k = 0; k < 16; k += 4)
      for (int j = 0; j < 4; j++) parts[j] += row[k + j] * column[k + j];
    sums[i] += (parts[0] + parts[1]) + (parts[2] + parts[3]);
  }
  if (device.fault & 2) std::swap(sums[0], sums[1]);
}

void multiply(int32_t (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  require_tensor_cores(75);
  int group = threadIdx.x % WARP >> 2, member = threadIdx.x % 4;
  auto &all = exchange(MULTIPLY, [&](Exchange &parts, int) {
    for (int i = 0; i < 16; i += 4) {
      int row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
      memcpy(&parts.bytes.a[row][member * 4 + (i < 8 ? 0 : 16)], &a[i / 4], 4);
    }
    for (int i = 0; i < 8; i += 4)
      memcpy(&parts.bytes.b[group][member * 4 + (i < 4 ? 0 : 16)], i < 4 ? &b0 : &b1, 4);
  });
  for (int i = 0; i < 4; i++) {
    const int8_t *row = all.bytes.a[i < 2 ? group : group + 8];
    const int8_t *column = all.bytes.b[member * 2 + (i & 1)];
    int32_t sum = 0;
    for (int k = 0; k < 32; k++) sum += row[k] * column[k];
    sums[i] += sum;
  }
  if (device.fault & 2) std::swap(sums[0], sums[1]);
}

void load_matrices(uint32_t (&result)[4], const void *row, bool is_transposed) {
  require_tensor_cores(75);
  tolka::assume_aligned(row, 16);
  require_shared(row, 16);
  auto &all = exchange(LOAD_MATRICES, [&](Exchange &parts, int lane) {
    parts.rows[lane] = static_cast<const uint16_t *>(row);
  });
  int group = threadIdx.x % WARP >> 2, first = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; i++) {
    const uint16_t *const *rows = all.rows + 8 * i;
    result[i] = is_transposed ? rows[first][group] | uint32_t(rows[first + 1][group]) << 16
                              : rows[group][first] | uint32_t(rows[group][first + 1]) << 16;
  }
}

}  // namespace emulator
