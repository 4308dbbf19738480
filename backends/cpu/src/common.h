/* Small arithmetic that every file uses. */
#ifndef TOLKA_COMMON_H
#define TOLKA_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { CACHE_LINE = 64 };

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clamp(int64_t x, int64_t low, int64_t high) {
  return least(most(x, low), high);
}
static inline int64_t divide_up(int64_t x, int64_t by) { return (x + by - 1) / by; }
static inline int64_t round_up(int64_t x, int64_t to) { return divide_up(x, to) * to; }

/* Into the second-level cache. */
static inline void prefetch_bytes(const void *memory, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += CACHE_LINE)
    __builtin_prefetch((const char *)memory + i, 0, 2);
}

/* An odd number of cache lines, so that the rows of a tile fall in different cache sets. */
static inline int64_t padded_bytes(int64_t bytes) {
  return (divide_up(bytes, CACHE_LINE) | 1) * CACHE_LINE;
}
static inline int64_t padded_floats(int64_t count) { return padded_bytes(4 * count) / 4; }

#endif
