#include "tiles.h"

namespace tolka {

static Table::Name name_of(const KeySources &sources) {
  const tolka_cache_layer none = {}, &own = sources.own ? *sources.own : none;
  const tolka_cache_layer &memory = sources.memory ? *sources.memory : none;
  return {Table::TILES,
          sources.own ? own.row_offsets.value : sources.offsets.value,
          own.slot_offsets.value,
          memory.row_offsets.value,
          memory.slot_offsets.value,
          sources.key_heads,
          sources.group,
          sources.many_rows};
}

tolka_status list_tiles(Run &run, const KeySources &sources, Shape queries) {
  using Offsets = Input<int32_t>;
  Offsets own_rows, own_keys, memory_rows, memory_keys;
  if (sources.own) {
    own_rows = run.input<int32_t>(sources.own->row_offsets);
    own_keys = run.input<int32_t>(sources.own->slot_offsets);
  } else if (sources.offsets.value) {
    own_rows = own_keys = run.input<int32_t>(sources.offsets);
    TRY(check_offsets(own_rows, queries.rows));
  }
  if (sources.memory) {
    memory_rows = run.input<int32_t>(sources.memory->row_offsets);
    memory_keys = run.input<int32_t>(sources.memory->slot_offsets);
  }
  // Tables are named by their values, so offsets that are columns of one value cannot be told
  // apart.
  for (const Offsets *offsets : {&own_rows, &own_keys, &memory_rows, &memory_keys})
    REQUIRE_SHAPES("Attention", !offsets->exists() || offsets->stride == 1);
  Table::Name name = name_of(sources);
  if (run.find_table(name)) return TOLKA_OK;
  REQUIRE(int64_t(queries.rows) * sources.group < 1 << 29 &&
              (own_keys.exists() ? own_keys[own_keys.rows - 1] : 0) < 1 << 29 &&
              (memory_keys.exists() ? memory_keys[memory_keys.rows - 1] : 0) < 1 << 29,
          "Attention over %d rows and their keys is too large", queries.rows);

  const Offsets &rows = own_rows.exists() ? own_rows : memory_rows;
  auto count_tiles = [&](int32_t size) {
    int32_t count = 0;
    for (int32_t i = 1; i < rows.rows; i++)
      count += divide_up((rows[i] - rows[i - 1]) * sources.group, size);
    return count;
  };
  int32_t few = count_tiles(sources.few_rows), many = count_tiles(sources.many_rows);
  bool takes_many = 2 * many <= few &&
                    int64_t(many) * sources.key_heads >= run.model().device.multiprocessors / 2;
  int32_t size = takes_many ? sources.many_rows : sources.few_rows, most_keys = 0;

  std::vector<Tile> tiles;
  tiles.reserve(takes_many ? many : few);
  for (int32_t i = 0, source = 0; i + 1 < rows.rows; i++) {
    int32_t tokens = rows[i + 1] - rows[i], pairs = tokens * sources.group;
    if (!tokens) continue;
    Tile tile = {rows[i], 0, 0, 0, 0, 0, 0, 0};
    if (own_rows.exists()) {
      tile.own_first = own_keys[i];
      tile.own_count = own_keys[i + 1] - own_keys[i];
      tile.position = tile.own_count - tokens;
      REQUIRE(tile.position >= 0, "A sequence has more queries than keys");
    }
    if (memory_rows.exists()) {
      while (memory_rows[source + 1] <= rows[i]) source++;
      tile.memory_first = memory_keys[source];
      tile.memory_count = memory_keys[source + 1] - memory_keys[source];
    }
    most_keys = most(most_keys, tile.own_count + tile.memory_count);
    // Under a causal mask the last tiles are the longest, so they start first.
    for (tile.first = (pairs - 1) / size * size; tile.first >= 0; tile.first -= size) {
      tile.rows = least(size, pairs - tile.first);
      tiles.push_back(tile);
    }
  }
  Tile *items = run.add_table<Tile>(name, bucket(int32_t(tiles.size())),
                                    {size, coarse_bucket(2 * most_keys) / 2});
  std::copy(tiles.begin(), tiles.end(), items);
  return TOLKA_OK;
}

Tiles tiles_of(const Run &run, const KeySources &sources) {
  const Table &table = *run.find_table(name_of(sources));
  return {run.items<Tile>(table), table.capacity, table.facts[0], table.facts[1]};
}

}  // namespace tolka
