// Failing with a message, which the caller reads through `last_error`.
#pragma once

#include "gpu.h"

namespace tolka {

tolka_status fail(tolka_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
const char *last_error();

// The status for a runtime call's result. It clears an error that the runtime can recover from.
tolka_status status_of(GPU(Error_t) error);

}  // namespace tolka

#define REQUIRE(condition, ...)                                                \
  do {                                                                         \
    if (!(condition)) return tolka::fail(TOLKA_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (0)

#define TRY(...)                             \
  do {                                       \
    tolka_status status_ = (__VA_ARGS__);    \
    if (status_ != TOLKA_OK) return status_; \
  } while (0)

#define TRY_GPU(...) TRY(tolka::status_of(__VA_ARGS__))
