/* Memory that is kept until its owner goes: reusable scratch, and blocks that never move. */
#ifndef TOLKA_MEMORY_H
#define TOLKA_MEMORY_H

#include "common.h"
#include "tolka_backend.h"

typedef struct {
  char *data;
  size_t size;
} scratch;

/* Growing loses the contents. */
tolka_status scratch_reserve(scratch *memory, size_t bytes);
void scratch_free(scratch *memory);

/* Add a part to a layout of `*size` bytes, and return its offset. */
static inline size_t place(size_t *size, size_t bytes) {
  size_t offset = *size;
  *size += round_up(bytes, CACHE_LINE);
  return offset;
}

/* Hands out zeroed blocks one after another, so that they share huge pages. */
typedef struct {
  struct chunk *newest;
  size_t total;
} heap;

tolka_status heap_allocate(heap *memory, size_t bytes, void **block);
void heap_free(heap *memory);

tolka_status out_of_memory(size_t bytes);

#endif
