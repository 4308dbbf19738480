// All that happens to heads between their projection and attention, in one launch: norms,
// rotations, and the store to a cache.
#pragma once

#include "ops.h"

namespace tolka {

// The way of queries, keys or values. What lies between its ops never reaches memory.
struct HeadChain {
  tolka_operand x, output;
  int32_t head_width;
  const tolka_normalization *norm = nullptr;
  const tolka_rotary *rotary = nullptr;
  const tolka_cache_layer *cache = nullptr;  // In place of `output`.
  bool is_values = false;
};

// How many ops, from `first` on, these chains stand for. `readers` has a count for each value.
int32_t chain_heads(const tolka_program &program, const std::vector<int32_t> &readers,
                    int32_t first, std::vector<HeadChain> *chains);
tolka_status queue_head_chains(const Run &run, const std::vector<HeadChain> &chains);

}  // namespace tolka
