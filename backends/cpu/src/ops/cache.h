/* One layer of a key-value cache in one run, with its tables checked. */
#ifndef TOLKA_CACHE_H
#define TOLKA_CACHE_H

#include "ops.h"

typedef struct {
  char *const *slabs;
  const int32_t *row_offsets, *slot_offsets, *slots;
  int32_t sequences, heads, head_width;
  tolka_encoding encoding;
  int64_t offset, entry_bytes, head_bytes; /* In a slab. The offset is in bytes too. */
} cache_view;

/* `rows` is how many rows the tables must cover. */
tolka_status open_cache(const tolka_session *session, const tolka_step *step,
                        const tolka_cache_layer *layer, int32_t rows, cache_view *cache);

static inline int32_t entry_count(const cache_view *cache, int32_t sequence) {
  return cache->slot_offsets[sequence + 1] - cache->slot_offsets[sequence];
}

/* The sequence that a row belongs to. */
int32_t sequence_of(const cache_view *cache, int64_t row);

/* In a slab, a head has its slots' keys, then their values, and for int16 their scales likewise. */
typedef struct {
  char *key, *value;
  float *key_scale, *value_scale;
} entry_place;

static inline entry_place locate_entry(const cache_view *cache, uint32_t slot, int64_t head) {
  char *start = cache->slabs[slot / SLAB_SLOTS] + cache->offset + head * cache->head_bytes;
  int64_t index = slot % SLAB_SLOTS, all = SLAB_SLOTS * cache->entry_bytes;
  entry_place place = {.key = start + index * cache->entry_bytes};
  place.value = place.key + all;
  if (cache->encoding == TOLKA_INT16) {
    place.key_scale = (float *)(start + 2 * all) + index;
    place.value_scale = place.key_scale + SLAB_SLOTS;
  }
  return place;
}

typedef struct {
  entries keys, values;
} entry_list;

static inline size_t list_bytes(int64_t room) {
  return 2 * (room + 1 + VALUES_AHEAD) * (sizeof(char *) + sizeof(float));
}

static inline entry_list empty_list(char *memory, int64_t room, int32_t width,
                                    tolka_encoding encoding) {
  const char **rows = (const char **)memory;
  room += 1 + VALUES_AHEAD;
  float *scales = (float *)(rows + 2 * room);
  return (entry_list){{rows, scales, 0, width, encoding, false, 0},
                      {rows + room, scales + room, 0, width, encoding, false, 0}};
}

/* Add a sequence's entries from `first` to `end`, for one head. */
void list_entries(const cache_view *cache, int32_t sequence, int32_t head, int32_t first,
                  int32_t end, entry_list *list);
void prefetch_entries(const cache_view *cache, int32_t sequence, int32_t head, int32_t first,
                      int32_t end);

#endif
