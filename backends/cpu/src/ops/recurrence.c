/* The slots of a recurrent op: which state a sequence starts from, and where its next ones go. */
#include "custom.h"

enum { FLOATS_WORTH_THREADS = 1 << 14 };

typedef struct {
  char *const *slabs;
  const int32_t *row_offsets, *slot_offsets, *slots;
  int64_t offset, part_width;
  int32_t parts;
  recurrence advance;
  const void *job;
} recurrence_job;

static void run_part(const void *argument, int32_t task, int thread) {
  const recurrence_job *all = argument;
  int32_t sequence = task / all->parts, part = task % all->parts;
  int64_t offset = all->offset + part * all->part_width;
  size_t bytes = all->part_width * sizeof(float);
  const int32_t *slot = all->slots + all->slot_offsets[sequence];
  const int32_t *last = all->slots + all->slot_offsets[sequence + 1] - 1;
  for (int32_t row = all->row_offsets[sequence]; slot < last; slot++) {
    float *state = (float *)all->slabs[slot[1]] + offset;
    if (slot[0] < 0)
      memset(state, 0, bytes);
    else if (slot[0] != slot[1])
      memcpy(state, (float *)all->slabs[slot[0]] + offset, bytes);
    int32_t end = all->row_offsets[sequence + 1] - (int32_t)(last - slot - 1);
    all->advance(all->job, state, part, row, end - row, thread);
    row = end;
  }
}

static bool fits_rows(const recurrence_job *all, int32_t sequence) {
  int32_t first = all->slot_offsets[sequence] + 1, end = all->slot_offsets[sequence + 1];
  for (int32_t i = first; i < end; i++)
    if (all->slots[i] < 0) return false;
  return first < end && end - first <= all->row_offsets[sequence + 1] - all->row_offsets[sequence];
}

tolka_status run_recurrence(tolka_session *session, const custom_call *call, int32_t parts,
                            int64_t part_width, recurrence advance, const void *job) {
  const tolka_cache_layer *layer = &call->op->state;
  view rows = ints_in(call->step, layer->row_offsets), slots = ints_in(call->step, layer->slots);
  view slot_offsets = ints_in(call->step, layer->slot_offsets);
  REQUIRE_SHAPES(parts > 0 && parts * part_width == layer->head_width && layer->offset >= 0 &&
                 same_shape(rows, slot_offsets) && slots.width == 1 && slots.stride == 1);
  TRY(check_offsets(rows, call->output.rows));
  TRY(check_offsets(slot_offsets, slots.rows));
  int32_t sequences = rows.rows - 1;
  if (!sequences) return TOLKA_OK;
  REQUIRE(layer->store > 0 && layer->store <= session->cache_count, "No state has been reserved");
  const kv_cache *cache = &session->caches[layer->store - 1];
  TRY(check_indices(slots, -1, cache->slot_count));
  REQUIRE_SHAPES(cache->slab_slots == 1 && layer->head_width <= cache->width - layer->offset &&
                 sequences <= INT32_MAX / parts);
  recurrence_job all = {cache->slabs, rows.ints, slot_offsets.ints, slots.ints, layer->offset,
                        part_width,   parts,     advance,           job};
  for (int32_t i = 0; i < sequences; i++)
    REQUIRE(fits_rows(&all, i), "A sequence's table of states does not fit its rows");
  bool is_large = (int64_t)call->output.rows * layer->head_width >= FLOATS_WORTH_THREADS;
  pool_run(is_large ? session->pool : NULL, sequences * parts, run_part, &all);
  return TOLKA_OK;
}
