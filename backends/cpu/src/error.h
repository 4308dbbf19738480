/* Failing with a message, which the caller reads through `last_error`. */
#ifndef TOLKA_ERROR_H
#define TOLKA_ERROR_H

#include "tolka_backend.h"

enum { MESSAGE_BYTES = 512 };

tolka_status fail(tolka_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));
const char *last_error(void);

#define REQUIRE(condition, ...)                                         \
  do {                                                                  \
    if (!(condition)) return fail(TOLKA_INVALID_ARGUMENT, __VA_ARGS__); \
  } while (0)

#define TRY(call)                            \
  do {                                       \
    tolka_status status_ = (call);           \
    if (status_ != TOLKA_OK) return status_; \
  } while (0)

#endif
