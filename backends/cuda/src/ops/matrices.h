// Products that feed one another, as in a feed-forward block. Between two that a library
// multiplies, one pass finishes the first and prepares the second.
#pragma once

#include "ops.h"

namespace tolka {

struct ChainedLinear {
  const tolka_linear *op;
  bool is_private;  // Only the next one reads its output.
};

// How many ops, from `first` on, this chain stands for. `readers` has a count for each value.
int32_t chain_linears(const tolka_program &program, const std::vector<int32_t> &readers,
                      int32_t first, std::vector<ChainedLinear> *chain);
tolka_status queue_linears(const Run &run, const std::vector<ChainedLinear> &chain);

}  // namespace tolka
