#include <stdarg.h>

#include "error.h"

namespace tolka {

static thread_local char message[1024];

tolka_status fail(tolka_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  return status;
}

const char *last_error() { return message; }

tolka_status status_of(GPU(Error_t) error) {
  if (error == GPU(Success)) return TOLKA_OK;
  (void)GPU(GetLastError)();
  if (error == NO_MEMORY)
    return fail(TOLKA_OUT_OF_MEMORY,
                "The GPU is out of memory. Use smaller batches or a smaller compute type.");
  if (error == NO_KERNELS)
    return fail(TOLKA_UNAVAILABLE,
                "This build has no kernels for this GPU. Build the backend for its architecture.");
  return fail(TOLKA_UNAVAILABLE, "%s failed with error %d: %s", PLATFORM, int(error),
              GPU(GetErrorString)(error));
}

}  // namespace tolka
