// Recurrent state: which slot a sequence starts from, and where its next states go. As for a cache,
// the host checks the slots and translates them to addresses. No other code reads a layer's part
// of a slot, so its kernel chooses the order of the numbers.
#pragma once

#include "custom.h"

namespace tolka {

struct alignas(16) Sequence {
  int32_t first, end;  // Its rows. A spare sequence has none.
  // The states after the rows from `first_saved` on go to the targets from `first_target` on.
  int32_t first_saved, first_target;
  const float *source;  // Or null, for zeros. Of all targets, only its own first may be this slot.
};

// One layer's states in a run.
struct States {
  const Sequence *sequences;
  float *const *targets;
  int32_t capacity, offset;

  DEVICE const float *before(const Sequence &sequence) const {
    return sequence.source ? sequence.source + offset : nullptr;
  }
  DEVICE float *after(const Sequence &sequence, int32_t row) const {
    return targets[sequence.first_target + (row - sequence.first_saved)] + offset;
  }
};

tolka_status reserve_states(tolka_session &session, int32_t cache, int32_t width, int32_t slots);

// Check that the op has a state of `width` floats, and tables that fit its output's rows.
tolka_status check_states(Run &run, const Custom &op, int64_t width);
States states_of(const Run &run, const Custom &op);

}  // namespace tolka
