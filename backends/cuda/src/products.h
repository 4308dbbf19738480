// What products/ provides: weights, and the ops that read packed ones.
//
// The session's device is current in all of these. The ops get operands whose shapes and indices
// are checked, and at least one row of capacity. They only queue work on the session's queue,
// and what they queue depends on their arguments alone, since it may be replayed. The same call has
// always run once before it is recorded.
#pragma once

#include "session.h"
#include "view.h"

namespace tolka {

// Whether the vendor's library for large products can be loaded.
bool has_blas();

// The new weight belongs to `session.model->weights`.
tolka_status create_weight(tolka_session &session, const tolka_weight_layout &layout,
                           tolka_weight **weight);
// The caller waits for the stream afterwards.
tolka_status write_weight(tolka_session &session, tolka_weight &weight, const tolka_block &block);

tolka_status launch_embed(tolka_session &session, const tolka_embed &op, Floats output, Ints ids,
                          Ints keep);

struct Linear {
  const tolka_linear &op;
  Floats output, x, residual;
  bool is_private;  // Its output need not be written, if the next gets its rows in another way.
};
// Each one's `x` is the output of the one before.
tolka_status launch_linears(tolka_session &session, const std::vector<Linear> &chain);

tolka_status launch_experts(tolka_session &session, const tolka_experts &op, Floats output,
                            Floats x, Floats routing);

// What products/ needs of the other ops.
tolka_status launch_norm(tolka_session &session, const tolka_normalization &norm, Floats output,
                         Floats x);

}  // namespace tolka
