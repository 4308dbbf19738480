// A compiled program.
#pragma once

#include "ops/custom.h"

namespace tolka {

// By the name of a custom op, or of a member of `tolka_op`'s union.
int32_t supports_op(const char *name);
// `customs` may be null, for a program that has none.
tolka_status compile_step(const tolka_program &program, const tolka_custom *const *customs,
                          tolka_step **step);
// It touches neither the session nor the device, so any thread may call it at any time.
void destroy_step(tolka_step *step);
tolka_status run_step(tolka_session &session, tolka_step &step, const tolka_buffer *buffers,
                      double *seconds);

}  // namespace tolka
