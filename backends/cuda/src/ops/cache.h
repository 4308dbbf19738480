// From a cache's tables of slots to addresses. The host has to check each slot that is new to it,
// so it translates them too: kernels then need no table of pages, and pages can lie anywhere.
#pragma once

#include "ops.h"

namespace tolka {

// One layer's keys and values. An entry has the keys of all heads, and then their values.
struct Entries {
  const uintptr_t *addresses;  // Of slots. If null, entry i is at `i * stride`.
  uintptr_t offset;            // Added to either.
  int64_t stride;

  DEVICE char *at(int64_t index) const {
    return reinterpret_cast<char *>(offset + (addresses ? addresses[index] : index * stride));
  }
};

// A cache that has no pages yet is an empty one of float32.
const Cache &cache_of(const Run &run, const tolka_cache_layer &layer);

// Check the slots, and write their addresses.
tolka_status translate(const Cache &cache, Input<int32_t> slots, uintptr_t *addresses);

// Check the layer for `rows`, and derive the addresses of all of its slots, or of one for each row.
tolka_status check_entries(Run &run, const tolka_cache_layer &layer, Shape rows, Table::Kind kind);
Entries entries_of(const Run &run, const tolka_cache_layer &layer, Table::Kind kind);

}  // namespace tolka
