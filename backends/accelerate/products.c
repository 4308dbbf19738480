/* Accelerate's CBLAS has float32 products, and neither packed weights nor int8.
 * It is declared here, so that this file compiles without Apple's SDK. */
#define _GNU_SOURCE
#include <dlfcn.h>

enum { CblasRowMajor = 101, CblasNoTrans = 111, CblasTrans = 112 };

void cblas_sgemv(int order, int transpose, int m, int n, float alpha, const float *a, int a_stride,
                 const float *x, int x_step, float beta, float *y, int y_step);
void cblas_sgemm(int order, int transpose_a, int transpose_b, int m, int n, int k, float alpha,
                 const float *a, int a_stride, const float *b, int b_stride, float beta, float *c,
                 int c_stride);

#define CBLAS(name) cblas_##name
#include "plain_panels.h"

/* From macOS 15 on. The setting belongs to the calling thread. */
enum { BLAS_THREADING_SINGLE_THREADED = 1 };
static int (*set_threading)(unsigned);
static unsigned (*get_threading)(void);

static int32_t multiply(const tolka_tile *tile) {
  if (!set_threading || !get_threading) return multiply_by_cblas(tile);
  unsigned before = get_threading();
  set_threading(BLAS_THREADING_SINGLE_THREADED);
  int32_t status = multiply_by_cblas(tile);
  set_threading(before);
  return status;
}

TOLKA_EXPORT const tolka_vendor *tolka_vendor_table(void) {
  static const struct tolka_product floats = {512, copy_float_panel, free, multiply};
  static const tolka_vendor table = {TOLKA_VENDOR_ABI_VERSION, "Accelerate", &floats, NULL};
  set_threading = (int (*)(unsigned))dlsym(RTLD_DEFAULT, "BLASSetThreading");
  get_threading = (unsigned (*)(void))dlsym(RTLD_DEFAULT, "BLASGetThreading");
  return &table;
}
