#include "vendor.h"

#include "platform.h"
#include "weights.h"

static int32_t outputs_of(const tolka_weight *matrix, const vendor_matrix *vendor, int32_t panel) {
  return (int32_t)least(vendor->panel_width, matrix->layout.rows - panel * vendor->panel_width);
}

typedef struct {
  tolka_session *session;
  const tolka_weight *weight;
  vendor_matrix *vendor;
} pack_job;

static void pack_panel(const void *argument, int32_t panel, int thread) {
  const pack_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  const tolka_weight *weight = job->weight;
  vendor_matrix *vendor = job->vendor;
  int64_t depth = weight->depth;
  float *work = (float *)thread_memory(job->session, thread), *plain = work + 2 * depth;
  int32_t outputs = outputs_of(weight, vendor, panel);
  for (int32_t i = 0, row = panel * vendor->panel_width; i < outputs; i++, row++) {
    if (!vendor->scales) {
      unpack_row(kernels, plain + i * depth, weight, row, 1, work);
      continue;
    }
    int8_t *values = (int8_t *)plain + i * depth;
    read_encoded_row(kernels, (char *)values, weight, row);
    int32_t sum = 0;
    for (int64_t k = 0; k < depth; k++) sum += values[k];
    vendor->sums[row] = sum;
    vendor->scales[row] = weight->scales[row];
  }
  vendor->panels[panel] = vendor->product->pack(plain, outputs, weight->depth);
}

tolka_status delegate_weight(tolka_session *session, tolka_weight *weight,
                             const struct tolka_product *product, int32_t is_looked_up) {
  REQUIRE(weight->layout.packed && weight->layout.encoding != TOLKA_INT4 && !weight->vendor,
          "A vendor cannot multiply this weight");
  REQUIRE(product->widest_panel > 0 && product->widest_panel % MAX_PANEL == 0,
          "A vendor's panels must be a multiple of %d wide", MAX_PANEL);
  tolka_model *model = session->model;
  bool is_int8 = weight->layout.encoding == TOLKA_INT8;
  int64_t rows = weight->layout.rows;
  /* About a multiple of the threads, so that each gets the same share of a few rows' product. */
  int64_t wanted = round_up(divide_up(rows, product->widest_panel), session->threads);
  int64_t width = round_up(divide_up(rows, wanted), MAX_PANEL), count = divide_up(rows, width);
  TRY(reserve_per_thread(session, (2 * sizeof(float) + width * (is_int8 ? 1 : 4)) * weight->depth));

  size_t size = 0;
  place(&size, sizeof(vendor_matrix));
  size_t panels = place(&size, count * sizeof(void *));
  size_t scales = place(&size, is_int8 * rows * sizeof(float));
  size_t sums = place(&size, is_int8 * rows * sizeof(int32_t));
  void *memory;
  TRY(heap_allocate(&model->weights, size, &memory));
  vendor_matrix *vendor = memory;
  *vendor = (vendor_matrix){product, model->vendor_matrices, (int32_t)width, (int32_t)count,
                            .panels = (void **)((char *)memory + panels)};
  if (is_int8) {
    vendor->scales = (float *)((char *)memory + scales);
    vendor->sums = (int32_t *)((char *)memory + sums);
  }
  model->vendor_matrices = vendor;
  pool_run(session->pool, vendor->panel_count, pack_panel, &(pack_job){session, weight, vendor});
  for (int64_t i = 0; i < count; i++)
    if (!vendor->panels[i])
      return fail(TOLKA_OUT_OF_MEMORY, "The vendor's library could not pack a weight");
  weight->vendor = vendor;
  if (!is_looked_up) discard_memory(weight->data, weight->bytes);
  return TOLKA_OK;
}

void release_vendor_matrices(tolka_model *model) {
  for (vendor_matrix *vendor = model->vendor_matrices; vendor; vendor = vendor->older)
    for (int32_t i = 0; i < vendor->panel_count; i++)
      if (vendor->panels[i]) vendor->product->release(vendor->panels[i]);
}

bool multiply_by_vendor(tile output, packed_rows rows, const tolka_weight *matrix, int32_t panel) {
  const vendor_matrix *vendor = matrix->vendor;
  int32_t outputs = outputs_of(matrix, vendor, panel);
  tolka_tile part = {.output = output.data,
                     .x = rows.data,
                     .output_stride = (int32_t)output.stride,
                     .x_stride = (int32_t)(vendor->scales ? rows.stride : rows.stride / 4),
                     .rows = rows.count,
                     .panel = vendor->panels[panel],
                     .outputs = outputs,
                     .depth = matrix->depth};
  if (vendor->product->multiply(&part)) return false;
  if (!vendor->scales) return true;
  /* The same roundings as in gemm_int8.inc, so that the results are the same bits. */
  const float *restrict scales = vendor->scales + panel * vendor->panel_width;
  const int32_t *restrict sums = vendor->sums + panel * vendor->panel_width;
  for (int64_t row = 0; row < rows.count; row++) {
    float *values = output.data + row * output.stride, scale = rows.summaries[row].scale;
    for (int32_t i = 0; i < outputs; i++) {
      int32_t sum;
      memcpy(&sum, values + i, sizeof sum);
      values[i] = (float)(sum - UNSIGNED_ZERO * sums[i]) * scales[i] * scale;
    }
  }
  return true;
}
