#include "cache.h"

tolka_status open_cache(const tolka_session *session, const tolka_step *step,
                        const tolka_cache_layer *layer, int32_t rows, cache_view *cache) {
  view row_offsets = ints_in(step, layer->row_offsets), slots = ints_in(step, layer->slots);
  view slot_offsets = ints_in(step, layer->slot_offsets);
  REQUIRE_SHAPES(layer->store > 0 && layer->offset >= 0 && layer->heads > 0 &&
                 layer->head_width > 0 && layer->earlier_heads >= 0);
  REQUIRE_SHAPES(same_shape(row_offsets, slot_offsets) && slots.width == 1 && slots.stride == 1);
  kv_cache store = {0};
  if (layer->store <= session->cache_count) store = session->caches[layer->store - 1];
  int64_t scales = store.encoding == TOLKA_INT16 ? 2 * sizeof(float) / sizeof(int16_t) : 0;
  int64_t offset = layer->offset + scales * layer->earlier_heads;
  int64_t head_numbers = 2 * (int64_t)layer->head_width + scales;
  REQUIRE_SHAPES(!store.slot_count || (store.slab_slots == SLAB_SLOTS &&
                                       layer->heads <= (store.width - offset) / head_numbers));
  TRY(check_offsets(row_offsets, rows));
  TRY(check_offsets(slot_offsets, slots.rows));
  TRY(check_indices(slots, 0, store.slot_count));
  int64_t bytes = item_bytes(store.encoding);
  *cache = (cache_view){.slabs = store.slabs,
                        .row_offsets = row_offsets.ints,
                        .slot_offsets = slot_offsets.ints,
                        .slots = slots.ints,
                        .sequences = row_offsets.rows - 1,
                        .heads = layer->heads,
                        .head_width = layer->head_width,
                        .encoding = store.encoding,
                        .offset = bytes * offset * SLAB_SLOTS,
                        .entry_bytes = bytes * layer->head_width,
                        .head_bytes = bytes * head_numbers * SLAB_SLOTS};
  return TOLKA_OK;
}

int32_t sequence_of(const cache_view *cache, int64_t row) {
  int32_t low = 0, high = cache->sequences;
  while (high - low > 1) {
    int32_t middle = low + (high - low) / 2;
    *(cache->row_offsets[middle] <= row ? &low : &high) = middle;
  }
  return low;
}

enum { RUN_SLOTS = CACHE_LINE / sizeof(float) };

/* Whether these slots follow one another in one slab. */
static inline bool is_run(const int32_t *slots) {
  int32_t differences = slots[0] / SLAB_SLOTS - slots[RUN_SLOTS - 1] / SLAB_SLOTS;
  for (int32_t i = 0; i < RUN_SLOTS; i++) differences |= (slots[i] - i) ^ slots[0];
  return !differences;
}

static inline void list_run(const int count, const entry_list *to, int32_t at, entry_place first,
                            int64_t entry_bytes) {
  for (int i = 0; i < count; i++) to->keys.rows[at + i] = first.key + i * entry_bytes;
  for (int i = 0; i < count; i++) to->values.rows[at + i] = first.value + i * entry_bytes;
  if (!first.key_scale) return;
  memcpy(to->keys.scales + at, first.key_scale, count * sizeof(float));
  memcpy(to->values.scales + at, first.value_scale, count * sizeof(float));
  __builtin_prefetch((const char *)first.key_scale + to->keys.next_head);
  __builtin_prefetch((const char *)first.value_scale + to->keys.next_head);
}

void list_entries(const cache_view *layer, int32_t sequence, int32_t head, int32_t first,
                  int32_t end, entry_list *list) {
  /* Copies, which the stores below cannot change. */
  const cache_view cache = *layer;
  const entry_list to = *list;
  const int32_t *slots = cache.slots + cache.slot_offsets[sequence] + first;
  int32_t count = end - first;
  /* The second loop would wait for each line of scales in turn. */
  if (cache.encoding == TOLKA_INT16 && !to.keys.are_fetched)
    for (int32_t i = 0; i < count; i += RUN_SLOTS) {
      entry_place found = locate_entry(&cache, slots[i], head);
      __builtin_prefetch(found.key_scale);
      __builtin_prefetch(found.value_scale);
    }
  for (int32_t start = 0, at = to.keys.count; start < count; start += RUN_SLOTS) {
    int32_t stop = (int32_t)least(count, start + RUN_SLOTS);
    if (stop - start == RUN_SLOTS && is_run(slots + start))
      list_run(RUN_SLOTS, &to, at + start, locate_entry(&cache, slots[start], head),
               cache.entry_bytes);
    else
      for (int32_t i = start; i < stop; i++)
        list_run(1, &to, at + i, locate_entry(&cache, slots[i], head), cache.entry_bytes);
  }
  list->values.count = list->keys.count += count;
}

void prefetch_entries(const cache_view *cache, int32_t sequence, int32_t head, int32_t first,
                      int32_t end) {
  const int32_t *slots = cache->slots + cache->slot_offsets[sequence];
  for (int32_t entry = first, page = -1; entry < end; entry++) {
    entry_place found = locate_entry(cache, slots[entry], head);
    if (found.key_scale && slots[entry] / TOLKA_PAGE_SLOTS != page) {
      prefetch_bytes(found.key_scale, sizeof(float));
      prefetch_bytes(found.value_scale, sizeof(float));
    }
    page = slots[entry] / TOLKA_PAGE_SLOTS;
    prefetch_bytes(found.key, cache->entry_bytes);
    prefetch_bytes(found.value, cache->entry_bytes);
  }
}

typedef struct {
  const kernel_table *kernels;
  cache_view cache;
  view keys, values;
  int64_t first_row; /* Of a band. */
} store_job;

static void store_head(const store_job *job, entry_place to, const float *key, const float *value) {
  int32_t width = job->cache.head_width;
  if (to.key_scale) {
    *to.key_scale = job->kernels->round_key((int16_t *)to.key, key, width);
    *to.value_scale = job->kernels->round_value((int16_t *)to.value, value, width);
  } else {
    memcpy(to.key, key, job->cache.entry_bytes);
    memcpy(to.value, value, job->cache.entry_bytes);
  }
}

static void store_row(const void *argument, int64_t row, int thread) {
  (void)thread;
  const store_job *job = argument;
  const cache_view *cache = &job->cache;
  int64_t fed = job->first_row + row;
  int32_t next = sequence_of(cache, fed) + 1, width = cache->head_width;
  int32_t slot = cache->slots[cache->slot_offsets[next] - (cache->row_offsets[next] - fed)];
  for (int64_t head = 0; head < cache->heads; head++)
    store_head(job, locate_entry(cache, slot, head), row_of(job->keys, row) + head * width,
               row_of(job->values, row) + head * width);
}

OP(store, tolka_store) {
  store_job job = {session->kernels, .keys = floats_in(step, op->keys),
                   .values = floats_in(step, op->values), .first_row = step->band.first_row};
  /* The tables are those of all bands. */
  tolka_step whole = *step;
  whole.band = (band){0};
  TRY(open_cache(session, &whole, &op->cache, floats_in(&whole, op->keys).rows, &job.cache));
  REQUIRE_SHAPES(same_shape(job.keys, job.values) &&
                 job.keys.width == (int64_t)job.cache.heads * job.cache.head_width);
  for (int32_t i = 0; i < job.cache.sequences; i++)
    REQUIRE(job.cache.row_offsets[i + 1] - job.cache.row_offsets[i] <= entry_count(&job.cache, i),
            "A sequence has more new rows than slots");
  for_each_row(session, job.keys.rows, 2 * job.keys.width, store_row, &job);
  return TOLKA_OK;
}
