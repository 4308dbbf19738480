#include "cache.h"

namespace tolka {

// Uploading so few costs less than a launch that builds them.
constexpr int32_t MOST_UPLOADED_ADDRESSES = 1024;

static Table::Name name_of(const tolka_cache_layer &layer, Table::Kind kind) {
  return {kind,
          layer.store,
          layer.row_offsets.value,
          layer.row_offsets.column,
          layer.slot_offsets.value,
          layer.slot_offsets.column,
          layer.slots.value,
          layer.slots.column};
}

const Cache &cache_of(const Run &run, const tolka_cache_layer &layer) {
  static const Cache empty;
  const std::vector<Cache> &caches = run.session().caches;
  return layer.store > 0 && size_t(layer.store) <= caches.size() ? caches[layer.store - 1] : empty;
}

tolka_status translate(const Cache &cache, Input<int32_t> slots, uintptr_t *addresses) {
  TRY(check_indices(slots, 0, cache.slot_count()));
  size_t slot_bytes = size_t(cache.width) * cache.item_bytes();
  for (int32_t i = 0; i < slots.rows; i++) {
    uint32_t slot = slots[i];
    addresses[i] =
        uintptr_t(cache.pages[slot / TOLKA_PAGE_SLOTS]) + slot % TOLKA_PAGE_SLOTS * slot_bytes;
  }
  return TOLKA_OK;
}

tolka_status check_entries(Run &run, const tolka_cache_layer &layer, Shape rows, Table::Kind kind) {
  const Cache &cache = cache_of(run, layer);
  Input<int32_t> row_offsets = run.input<int32_t>(layer.row_offsets);
  Input<int32_t> slot_offsets = run.input<int32_t>(layer.slot_offsets);
  Input<int32_t> slots = run.input<int32_t>(layer.slots);
  REQUIRE_SHAPES("a cache", layer.store > 0 && layer.offset >= 0 && layer.heads > 0 &&
                                layer.head_width > 0 && row_offsets.is(slot_offsets) &&
                                row_offsets.rows > 0 && slots.width == 1);
  REQUIRE_SHAPES("a cache", cache.pages.empty() || int64_t(layer.heads) * layer.head_width <=
                                                       (cache.width - layer.offset) / 2);
  Table::Name name = name_of(layer, kind);
  if (run.find_table(name) && row_offsets[row_offsets.rows - 1] == rows.rows) return TOLKA_OK;

  TRY(check_offsets(row_offsets, rows.rows));
  TRY(check_offsets(slot_offsets, slots.rows));
  if (kind == Table::ADDRESSES) {
    int32_t capacity = coarse_bucket(slots.rows);
    if (capacity <= MOST_UPLOADED_ADDRESSES || slots.stride != 1 || cache.pages.empty())
      return translate(cache, slots, run.add_table<uintptr_t>(name, capacity));
    tolka_session &session = run.session();
    run.add_built_table(name, capacity);
    return session.slot_tables.add(layer.store, session.caches[layer.store - 1], row_offsets,
                                   slot_offsets, slots, capacity);
  }
  uintptr_t *addresses = run.add_table<uintptr_t>(name, bucket(rows.rows));
  for (int32_t next = 1; next < row_offsets.rows; next++) {
    int32_t first = row_offsets[next - 1], end = row_offsets[next];
    REQUIRE(end - first <= slot_offsets[next] - slot_offsets[next - 1],
            "A sequence has more new rows than slots");
    Input<int32_t> newest = slots.rows_from(slot_offsets[next] - (end - first), end - first);
    TRY(translate(cache, newest, addresses + first));
  }
  return TOLKA_OK;
}

Entries entries_of(const Run &run, const tolka_cache_layer &layer, Table::Kind kind) {
  if (!layer.store) return {};
  return {run.items<uintptr_t>(*run.find_table(name_of(layer, kind))),
          uintptr_t(layer.offset) * cache_of(run, layer).item_bytes(), 0};
}

}  // namespace tolka
