// The host's list of the tiles of query rows that attention works on.
#pragma once

#include "attention.h"

namespace tolka {

// Where a run of queries finds its keys. Caches must have been checked.
struct KeySources {
  const tolka_cache_layer *own, *memory;  // Either may be null.
  tolka_operand offsets;                  // Of own keys that are rows, or absent.
  int32_t key_heads, group;
  // The rows of a tile, and of a larger one, for when there are enough to fill the device.
  int32_t few_rows, many_rows;
};

struct Tiles {
  const Tile *items;
  int32_t capacity, rows;
  int32_t most_keys;  // Rounded up.
};

tolka_status list_tiles(Run &run, const KeySources &sources, Shape queries);
Tiles tiles_of(const Run &run, const KeySources &sources);

}  // namespace tolka
