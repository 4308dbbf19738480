/* OpenBLAS has float32 products, and neither packed weights nor int8. */
#include <cblas.h>

#define CBLAS(name) scipy_cblas_##name
#include "plain_panels.h"

TOLKA_EXPORT const tolka_vendor *tolka_vendor_table(void) {
  static const struct tolka_product floats = {512, copy_float_panel, free, multiply_by_cblas};
  static const tolka_vendor table = {TOLKA_VENDOR_ABI_VERSION, "OpenBLAS", &floats, NULL};
  scipy_openblas_set_num_threads(1);
  return &table;
}
