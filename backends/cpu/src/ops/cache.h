/* One layer of a key-value cache in one run, with its tables checked. */
#ifndef TOLKA_CACHE_H
#define TOLKA_CACHE_H

#include "ops.h"

typedef struct {
  char *const *pages;
  const int32_t *row_offsets, *slot_offsets, *slots;
  int32_t sequences, heads, head_width;
  tolka_encoding encoding;
  int64_t offset, head_bytes; /* The layer's offset in a page is in bytes too. */
} cache_view;

/* `rows` is how many rows the tables must cover. */
tolka_status open_cache(const tolka_session *session, const tolka_step *step,
                        const tolka_cache_layer *layer, int32_t rows, cache_view *cache);

static inline int32_t entry_count(const cache_view *cache, int32_t sequence) {
  return cache->slot_offsets[sequence + 1] - cache->slot_offsets[sequence];
}

/* The sequence that a row belongs to. */
int32_t sequence_of(const cache_view *cache, int64_t row);

static inline char *key_in(const cache_view *cache, uint32_t slot, int64_t head) {
  int64_t index = head * 2 * TOLKA_PAGE_SLOTS + slot % TOLKA_PAGE_SLOTS;
  return cache->pages[slot / TOLKA_PAGE_SLOTS] + cache->offset + index * cache->head_bytes;
}

/* From a key to its value. */
static inline int64_t value_distance(const cache_view *cache) {
  return TOLKA_PAGE_SLOTS * cache->head_bytes;
}

/* Point to the keys and values of one head, for a sequence's entries from `first` to `end`. */
void list_entries(const cache_view *cache, int32_t sequence, int32_t head, int32_t first,
                  int32_t end, const char **keys, const char **values);

#endif
