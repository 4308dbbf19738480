// What the kernels of Select share. A row of logits is cut into chunks with a block for each, and
// the row's last block to finish combines their results.
#pragma once

#include "ops.h"

namespace tolka {

constexpr int SELECT_THREADS = 256, PER_THREAD = 16, CHUNK = SELECT_THREADS * PER_THREAD;
enum { TOP_K, TOP_P, TEMPERATURE, UNIFORM, SAMPLING_FIELDS };

using Uint64 = unsigned long long;

struct RowSummary {
  float peak, log_total;
};

// Floats in the order of unsigned integers, with one zero.
DEVICE uint32_t rank_of(float logit) {
  uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}
DEVICE float logit_of(uint32_t rank) {
  return __uint_as_float(rank >> 31 ? rank ^ 1u << 31 : ~rank);
}

HOST_DEVICE bool draws(const float *settings) { return settings[TEMPERATURE] > 0; }
HOST_DEVICE bool cuts_by_count(const float *settings, int32_t size) {
  return draws(settings) && settings[TOP_K] > 0 && settings[TOP_K] < float(size);
}
HOST_DEVICE bool cuts_by_weight(const float *settings) {
  return draws(settings) && settings[TOP_P] < 1;
}

struct Sampling {
  Floats logits, settings, log_probs;
  Ints ids;
  const RowSummary *summaries;
  unsigned *counters;
};

// Replace the best token by a drawn one in the rows that ask for that.
tolka_status launch_sampling(tolka_session &session, const Sampling &sampling, bool has_top_k,
                             bool has_top_p);

}  // namespace tolka
