// A compiled program.
#pragma once

#include "session.h"

namespace tolka {

tolka_status compile_step(const tolka_program &program, tolka_step **step);
// It touches neither the session nor the device, so any thread may call it at any time.
void destroy_step(tolka_step *step);
tolka_status run_step(tolka_session &session, tolka_step &step, const tolka_buffer *buffers,
                      double *seconds);

}  // namespace tolka
