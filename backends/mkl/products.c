/* MKL's float32 and int8 products. It is linked to its sequential layer, so no OpenMP is loaded. */
#include <mkl_cblas.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#define CBLAS(name) cblas_##name
#include "plain_panels.h"

/* A packed panel serves any number of rows. MKL takes this one as a hint. */
enum { TYPICAL_ROWS = 128, WIDEST_PANEL = 512 };

typedef struct {
  void *data;
  size_t mapped_bytes; /* 0 where the weights are not packed. */
} panel;

static size_t resident_bytes(void *memory, size_t bytes) {
  size_t page = sysconf(_SC_PAGESIZE), pages = (bytes + page - 1) / page, resident = 0;
  unsigned char *flags = malloc(pages);
  bool is_known = flags && !mincore(memory, bytes, flags);
  for (size_t i = 0; i < pages; i++) resident += is_known ? flags[i] & 1 : 1;
  free(flags);
  return resident * page;
}

/* MKL asks for megabytes however small the panel is, and on some CPUs fills ten times the size of
 * the weights. So it gets pages that cost nothing until written, and a wasteful result is dropped.
 */
static bool pack_compactly(panel *result, bool is_int8, const void *weights, int32_t outputs,
                           int32_t depth, size_t plain_bytes) {
  size_t bytes = (is_int8 ? cblas_gemm_s8u8s32_pack_get_size : cblas_sgemm_pack_get_size)(
      CblasBMatrix, TYPICAL_ROWS, outputs, depth);
  void *data =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return false;
  madvise(data, bytes, MADV_NOHUGEPAGE);
  if (is_int8)
    cblas_gemm_s8u8s32_pack(CblasRowMajor, CblasBMatrix, CblasTrans, TYPICAL_ROWS, outputs, depth,
                            weights, depth, data);
  else
    cblas_sgemm_pack(CblasRowMajor, CblasBMatrix, CblasTrans, TYPICAL_ROWS, outputs, depth, 1,
                     weights, depth, data);
  if (2 * resident_bytes(data, bytes) > 3 * plain_bytes) {
    munmap(data, bytes);
    return false;
  }
  *result = (panel){data, bytes};
  return true;
}

static void *pack(bool is_int8, const void *weights, int32_t outputs, int32_t depth) {
  size_t bytes = (is_int8 ? 1 : sizeof(float)) * outputs * depth;
  panel *result = calloc(1, sizeof *result);
  if (!result || pack_compactly(result, is_int8, weights, outputs, depth, bytes)) return result;
  if ((result->data = copy_panel(weights, bytes))) return result;
  free(result);
  return NULL;
}

static void *pack_floats(const void *weights, int32_t outputs, int32_t depth) {
  return pack(false, weights, outputs, depth);
}

static void *pack_int8(const void *weights, int32_t outputs, int32_t depth) {
  return pack(true, weights, outputs, depth);
}

static void release(void *argument) {
  panel *old = argument;
  if (old->mapped_bytes)
    munmap(old->data, old->mapped_bytes);
  else
    free(old->data);
  free(old);
}

static int32_t multiply_floats(const tolka_tile *t) {
  const panel *weights = t->panel;
  if (!weights->mapped_bytes) {
    tolka_tile plain = *t;
    plain.panel = weights->data;
    return multiply_by_cblas(&plain);
  }
  cblas_sgemm_compute(CblasRowMajor, CblasNoTrans, CblasPacked, t->rows, t->outputs, t->depth, t->x,
                      t->x_stride, weights->data, t->depth, 0, t->output, t->output_stride);
  return 0;
}

static int32_t multiply_int8(const tolka_tile *t) {
  const panel *weights = t->panel;
  const MKL_INT32 no_offset = 0;
  if (weights->mapped_bytes)
    cblas_gemm_s8u8s32_compute(CblasRowMajor, CblasNoTrans, CblasPacked, CblasFixOffset, t->rows,
                               t->outputs, t->depth, 1, t->x, t->x_stride, 0, weights->data,
                               t->depth, 0, 0, t->output, t->output_stride, &no_offset);
  else
    cblas_gemm_s8u8s32(CblasRowMajor, CblasNoTrans, CblasTrans, CblasFixOffset, t->rows, t->outputs,
                       t->depth, 1, t->x, t->x_stride, 0, weights->data, t->depth, 0, 0, t->output,
                       t->output_stride, &no_offset);
  return 0;
}

TOLKA_EXPORT const tolka_vendor *tolka_vendor_table(void) {
  static const struct tolka_product floats = {WIDEST_PANEL, pack_floats, release, multiply_floats};
  static const struct tolka_product int8 = {WIDEST_PANEL, pack_int8, release, multiply_int8};
  static const tolka_vendor table = {TOLKA_VENDOR_ABI_VERSION, "MKL", &floats, &int8};
  return &table;
}
