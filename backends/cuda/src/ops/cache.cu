#include "cache.h"

namespace tolka {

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
  TRY(check_indices(slots, 0, int64_t(cache.pages.size()) * TOLKA_PAGE_SLOTS));
  size_t slot_bytes = size_t(cache.width) * cache.item_bytes();
  char *const *pages = cache.pages.data();
  auto address_of = [=](uint32_t slot) {
    return uintptr_t(pages[slot / TOLKA_PAGE_SLOTS]) + slot % TOLKA_PAGE_SLOTS * slot_bytes;
  };
  if (kind == Table::ADDRESSES) {
    uintptr_t *addresses = run.add_table<uintptr_t>(name, coarse_bucket(slots.rows));
    for (int32_t i = 0; i < slots.rows; i++) addresses[i] = address_of(slots[i]);
    return TOLKA_OK;
  }
  uintptr_t *addresses = run.add_table<uintptr_t>(name, coarse_bucket(rows.rows));
  for (int32_t next = 1; next < row_offsets.rows; next++) {
    int32_t first = row_offsets[next - 1], end = row_offsets[next];
    REQUIRE(end - first <= slot_offsets[next] - slot_offsets[next - 1],
            "A sequence has more new rows than slots");
    for (int32_t row = first; row < end; row++)
      addresses[row] = address_of(slots[slot_offsets[next] - (end - row)]);
  }
  return TOLKA_OK;
}

Entries entries_of(const Run &run, const tolka_cache_layer &layer, Table::Kind kind) {
  if (!layer.store) return {};
  return {run.items<uintptr_t>(*run.find_table(name_of(layer, kind))),
          uintptr_t(layer.offset) * cache_of(run, layer).item_bytes(), 0};
}

}  // namespace tolka
