/* The C ABI between an executor and a vendor's matrix products.
 *
 * A vendor library exports `tolka_vendor_table`. The executor cuts each weight into panels of
 * outputs and calls these functions from many threads at once, so they start no threads of their
 * own. Python parses this file too, so it holds only declarations. */
#ifndef TOLKA_VENDOR_H
#define TOLKA_VENDOR_H

#include <stdint.h>

enum { TOLKA_VENDOR_ABI_VERSION = 1 };

/* `output[row][i]` is the sum over `k` of `x[row][k] * weights[i][k]`. Strides are in elements. */
typedef struct {
  void *output;
  const void *x;
  int32_t output_stride, x_stride, rows;
  const void *panel; /* From `pack`, which got these `outputs` and this `depth`. */
  int32_t outputs, depth;
} tolka_tile;

struct tolka_product {
  int32_t widest_panel; /* A multiple of 64. */
  /* Copy `weights`, which lie as [output][depth], into any form. NULL on failure. */
  void *(*pack)(const void *weights, int32_t outputs, int32_t depth);
  void (*release)(void *panel);
  /* Returns 0 on success. */
  int32_t (*multiply)(const tolka_tile *tile);
};

typedef struct {
  int32_t abi_version;
  const char *library; /* Its name and version. */
  /* Either may be NULL. `int8` takes uint8 `x` and int8 weights to exact int32 sums. */
  const struct tolka_product *float32, *int8;
} tolka_vendor;

const tolka_vendor *tolka_vendor_table(void);

#endif
