#include <string.h>

#include "internal.h"

static _Thread_local char last_error[2048];

tolka_status fail(tolka_status status, const char *message) {
  size_t size = strlen(message);
  if (size >= sizeof last_error) {
    size = sizeof last_error - 1;
    while (size && (message[size] & 0xC0) == 0x80) /* Cut between two characters. */
      size--;
  }
  memcpy(last_error, message, size);
  last_error[size] = '\0';
  return status;
}

const char *tolka_last_error(void) { return last_error; }
