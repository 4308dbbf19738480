#include "memory.h"

#include "error.h"
#include "platform.h"

enum { SMALLEST_MAPPING = 64 << 10, LARGEST_SHARED_CHUNK = 64 << 20 };

struct chunk {
  struct chunk *older;
  size_t size, used;
};

tolka_status out_of_memory(size_t bytes) {
  return fail(TOLKA_OUT_OF_MEMORY,
              "Out of memory: cannot allocate %zu bytes. Use smaller batches or shorter inputs.",
              bytes);
}

tolka_status scratch_reserve(scratch *memory, size_t bytes) {
  if (memory->data && bytes <= memory->size) return TOLKA_OK;
  size_t size = most(SMALLEST_MAPPING, most(bytes, memory->size + memory->size / 2));
  scratch_free(memory);
  if (!(memory->data = map_memory(size))) return out_of_memory(size);
  memory->size = size;
  return TOLKA_OK;
}

void scratch_free(scratch *memory) {
  unmap_memory(memory->data, memory->size);
  *memory = (scratch){0};
}

tolka_status heap_allocate(heap *memory, size_t bytes, void **block) {
  struct chunk *chunk = memory->newest;
  bytes = round_up(bytes, CACHE_LINE);
  if (!chunk || bytes > chunk->size - chunk->used) {
    size_t size =
        most(CACHE_LINE + bytes, clamp(4 * memory->total, SMALLEST_MAPPING, LARGEST_SHARED_CHUNK));
    if (!(chunk = map_memory(size))) return out_of_memory(size);
    *chunk = (struct chunk){memory->newest, size, CACHE_LINE};
    memory->newest = chunk;
    memory->total += size;
  }
  *block = (char *)chunk + chunk->used;
  chunk->used += bytes;
  return TOLKA_OK;
}

void heap_free(heap *memory) {
  while (memory->newest) {
    struct chunk *chunk = memory->newest;
    memory->newest = chunk->older;
    unmap_memory(chunk, chunk->size);
  }
  memory->total = 0;
}
