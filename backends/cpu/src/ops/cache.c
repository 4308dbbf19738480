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
  REQUIRE_SHAPES(!store.page_count || (store.page_slots == TOLKA_PAGE_SLOTS &&
                                       layer->heads <= (store.width - offset) / head_numbers));
  TRY(check_offsets(row_offsets, rows));
  TRY(check_offsets(slot_offsets, slots.rows));
  TRY(check_indices(slots, 0, (int64_t)store.page_count * TOLKA_PAGE_SLOTS));
  int64_t bytes = item_bytes(store.encoding);
  *cache = (cache_view){.pages = store.pages,
                        .row_offsets = row_offsets.ints,
                        .slot_offsets = slot_offsets.ints,
                        .slots = slots.ints,
                        .sequences = row_offsets.rows - 1,
                        .heads = layer->heads,
                        .head_width = layer->head_width,
                        .encoding = store.encoding,
                        .offset = bytes * offset * TOLKA_PAGE_SLOTS,
                        .entry_bytes = bytes * layer->head_width,
                        .head_bytes = bytes * head_numbers * TOLKA_PAGE_SLOTS};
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

void list_entries(const cache_view *layer, int32_t sequence, int32_t head, int32_t first,
                  int32_t end, entry_list *list) {
  /* Copies, which the stores below cannot change. */
  const cache_view cache = *layer;
  const entry_list to = *list;
  const int32_t *slots = cache.slots + cache.slot_offsets[sequence];
  for (int32_t entry = first, i = to.keys.count; entry < end; entry++, i++) {
    entry_place found = locate_entry(&cache, slots[entry], head);
    to.keys.rows[i] = found.key;
    to.values.rows[i] = found.value;
    if (!found.key_scale) continue;
    to.keys.scales[i] = *found.key_scale;
    to.values.scales[i] = *found.value_scale;
    __builtin_prefetch((const char *)found.key_scale + to.keys.next_head);
    __builtin_prefetch((const char *)found.value_scale + to.keys.next_head);
  }
  list->values.count = list->keys.count += end - first;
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
