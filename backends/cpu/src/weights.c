#include "weights.h"

#include <math.h>
#include <stdatomic.h>

/* Deeper int8 products could overflow their 32-bit sums. */
enum { MAX_INT8_DEPTH = 1 << 16 };
static const float FLOAT16_LIMIT = 65520, BFLOAT16_LIMIT = 0x1.ffp127f;

static tolka_status check_layout(const tolka_weight_layout *layout) {
  tolka_encoding encoding = layout->encoding;
  REQUIRE(layout->rows > 0 && layout->columns > 0 && layout->rows < 1 << 30 &&
              layout->columns < 1 << 30,
          "A weight cannot have %d rows of %d", layout->rows, layout->columns);
  REQUIRE(layout->packed ? (unsigned)encoding <= TOLKA_INT4 : encoding == TOLKA_FLOAT32,
          "A weight cannot be kept in encoding %d", encoding);
  REQUIRE(encoding == TOLKA_INT4 || !layout->rotated == (encoding != TOLKA_INT8),
          "int8 weights are rotated, and wider ones are not");
  REQUIRE(encoding != TOLKA_INT8 || layout->columns <= MAX_INT8_DEPTH,
          "int8 products are limited to a depth of %d. Use another compute type.", MAX_INT8_DEPTH);
  return TOLKA_OK;
}

tolka_status create_weight(tolka_session *session, const tolka_weight_layout *layout,
                           const tolka_packed *packed, tolka_weight **result) {
  TRY(check_layout(layout));
  tolka_encoding encoding = layout->encoding;
  int32_t panel = layout->packed ? session->kernels->panel_width : 1;
  int64_t depth = round_up(layout->columns, encoding >= TOLKA_INT8 ? TOLKA_ROTATION_BLOCK : 1);
  int64_t row_bytes = encoding == TOLKA_INT4 ? depth / TOLKA_INT4_GROUP * INT4_GROUP_BYTES
                                             : depth * item_bytes(encoding);
  int64_t rows = round_up(layout->rows, panel);
  bool is_scaled = encoding == TOLKA_INT8 || encoding == TOLKA_INT16;
  size_t size = 0;
  place(&size, rows * row_bytes);
  size_t scales = place(&size, is_scaled * rows * sizeof(float));
  bool has_runs = encoding == TOLKA_INT8 && session->kernels->mark_long_runs;
  size_t long_runs = place(&size, has_runs * rows / panel * (depth / RUN));
  REQUIRE(!packed || (packed->bytes == (int64_t)size && (uintptr_t)packed->data % CACHE_LINE == 0),
          "Packed memory does not fit its weight");
  void *header, *data = packed ? (void *)packed->data : NULL;
  TRY(heap_allocate(&session->model->weights, sizeof(tolka_weight), &header));
  if (!packed) TRY(heap_allocate(&session->model->weights, size, &data));
  *result = header;
  **result = (tolka_weight){*layout, (int32_t)depth, panel * row_bytes, size, .data = data};
  if (is_scaled) (*result)->scales = (float *)((char *)data + scales);
  if (has_runs) (*result)->long_runs = (uint8_t *)data + long_runs;
  return TOLKA_OK;
}

tolka_packed export_weight(const tolka_weight *weight) {
  return (tolka_packed){weight->data, weight->bytes};
}

/* A packed row is a run of units, one in each `stride` bytes: quads for int8, otherwise items. */
typedef struct {
  char *first;
  int64_t stride, count;
  int unit;
} packed_row;

static packed_row locate_row(const kernel_table *kernels, const tolka_weight *matrix, int32_t row) {
  int item = item_bytes(matrix->layout.encoding), unit = item == 1 ? QUAD : item;
  int32_t panel = kernels->panel_width;
  return (packed_row){matrix->data + row / panel * matrix->panel_bytes + row % panel * unit,
                      panel * unit, (int64_t)matrix->depth * item / unit, unit};
}

static void copy_units(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                       packed_row row) {
  if (row.unit == 4)
    for (int64_t i = 0; i < row.count; i++) memcpy(to + i * to_stride, from + i * from_stride, 4);
  else
    for (int64_t i = 0; i < row.count; i++) memcpy(to + i * to_stride, from + i * from_stride, 2);
}

static uint32_t bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static uint32_t drop_bits_to_nearest_even(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static void flip_offset(char *bytes, int32_t count) {
  for (int32_t i = 0; i < count; i++) bytes[i] = (char)(bytes[i] ^ INT8_OFFSET);
}

/* Returns the row in the matrix's encoding, or NULL if that cannot hold it. */
static const void *encode(const kernel_table *kernels, tolka_weight *matrix, int32_t row,
                          float *values, float peak, bool is_rotated, void *encoded) {
  int32_t count = matrix->layout.columns;
  uint16_t *halves = encoded;
  switch (matrix->layout.encoding) {
    case TOLKA_FLOAT32: return values;
    case TOLKA_FLOAT16:
      kernels->narrow(encoded, values, count);
      return peak < FLOAT16_LIMIT ? encoded : NULL;
    case TOLKA_BFLOAT16:
      for (int32_t i = 0; i < count; i++)
        halves[i] = (uint16_t)drop_bits_to_nearest_even(bits_of(values[i]), 16);
      return peak < BFLOAT16_LIMIT ? encoded : NULL;
    case TOLKA_INT16: {
      float step = matrix->scales[row] = peak > 1e-30f ? peak / INT16_MAX : 1;
      for (int32_t i = 0; i < count; i++) halves[i] = (uint16_t)lrintf(values[i] / step);
      return encoded;
    }
    default: break;
  }
  if (!is_rotated) peak = kernels->rotate_blocks(values, values, count);
  matrix->scales[row] = kernels->round_to_int8(encoded, values, matrix->depth, peak);
  if (matrix->long_runs) {
    int64_t panel = row / kernels->panel_width;
    kernels->mark_long_runs(matrix->long_runs + panel * (matrix->depth / RUN), encoded,
                            matrix->depth);
  }
  flip_offset(encoded, matrix->depth);
  return isfinite(peak) ? encoded : NULL;
}

typedef struct {
  tolka_session *session;
  tolka_weight *weight;
  const tolka_block *block;
  atomic_bool *all_finite;
} write_job;

static void write_row(const void *argument, int64_t index, int thread) {
  const write_job *job = argument;
  const kernel_table *kernels = job->session->kernels;
  const tolka_block *block = job->block;
  tolka_weight *weight = job->weight;
  int32_t row = block->first_row + (int32_t)index, count = block->columns;
  float *work = (float *)thread_memory(job->session, thread);
  float *values = weight->layout.packed ? work : (float *)weight->data + (int64_t)row * count;
  const char *source = (const char *)block->data + index * count * item_bytes(block->encoding);
  float scale = block->scales ? block->scales[index] : 1;
  float peak = kernels->decode(values, source, block->encoding, count, scale);
  const void *encoded = NULL;
  if (isfinite(peak))
    encoded = encode(kernels, weight, row, values, peak, block->rotated, work + weight->depth);
  if (!encoded) {
    atomic_store(job->all_finite, false);
  } else if (weight->layout.packed) {
    packed_row to = locate_row(kernels, weight, row);
    copy_units(to.first, to.stride, encoded, to.unit, to);
  }
}

/* Where one output's part of an int4 group lies. Its quads are `quad_stride` bytes apart. */
typedef struct {
  uint8_t *nibbles;
  int64_t quad_stride;
  char *scale, *offset;
} int4_group;

enum { HALF_GROUP = TOLKA_INT4_GROUP / 2 };

static int4_group locate_group(const kernel_table *kernels, const tolka_weight *matrix, int32_t row,
                               int64_t group) {
  int32_t panel = kernels->panel_width, output = row % panel;
  char *start = matrix->data + row / panel * matrix->panel_bytes + group * panel * INT4_GROUP_BYTES;
  char *scale = start + panel * HALF_GROUP + 2 * output;
  return (int4_group){(uint8_t *)start + output * QUAD, panel * QUAD, scale, scale + 2 * panel};
}

static void write_int4_row(const void *argument, int64_t index, int thread) {
  (void)thread;
  const write_job *job = argument;
  const tolka_block *block = job->block;
  for (int64_t groups = block->columns / TOLKA_INT4_GROUP, group = 0; group < groups; group++) {
    int4_group to =
        locate_group(job->session->kernels, job->weight, block->first_row + (int32_t)index, group);
    const uint8_t *from = (const uint8_t *)block->data + (index * groups + group) * HALF_GROUP;
    for (int i = 0; i < HALF_GROUP; i++) {
      int shift = i % 2 * 4, low = from[i / 2] >> shift & 15;
      int high = from[(HALF_GROUP + i) / 2] >> shift & 15;
      to.nibbles[i / QUAD * to.quad_stride + i % QUAD] = (uint8_t)(low | high << 4);
    }
    float scale = block->scales[index * groups + group];
    float offset = block->offsets[index * groups + group];
    if (!(fabsf(scale) < FLOAT16_LIMIT && fabsf(offset) < FLOAT16_LIMIT))
      atomic_store(job->all_finite, false);
    job->session->kernels->narrow(to.scale, &scale, 1);
    job->session->kernels->narrow(to.offset, &offset, 1);
  }
}

static void read_int4_row(const kernel_table *kernels, float *values, const tolka_weight *matrix,
                          int32_t row, float factor) {
  for (int32_t group = 0; group < matrix->depth / TOLKA_INT4_GROUP; group++) {
    int4_group from = locate_group(kernels, matrix, row, group);
    float scale, offset;
    kernels->decode(&scale, from.scale, TOLKA_FLOAT16, 1, factor);
    kernels->decode(&offset, from.offset, TOLKA_FLOAT16, 1, factor);
    for (int i = 0; i < TOLKA_INT4_GROUP; i++) {
      int both = from.nibbles[i % HALF_GROUP / QUAD * from.quad_stride + i % QUAD];
      *values++ = (float)(both >> i / HALF_GROUP * 4 & 15) * scale + offset;
    }
  }
}

static bool block_fits(const tolka_block *block, const tolka_weight *weight) {
  const tolka_weight_layout *layout = &weight->layout;
  bool same_rotation = !block->rotated == !layout->rotated;
  bool encoding_fits =
      layout->encoding == TOLKA_INT4
          ? block->encoding == TOLKA_INT4 && block->scales && block->offsets && same_rotation &&
                block->columns % TOLKA_INT4_GROUP == 0
          : (unsigned)block->encoding <= TOLKA_INT8 && (same_rotation || !block->rotated);
  return encoding_fits && block->columns == (block->rotated ? weight->depth : layout->columns) &&
         block->first_row >= 0 && block->rows >= 0 &&
         block->rows <= layout->rows - block->first_row;
}

tolka_status write_weight(tolka_session *session, tolka_weight *weight, const tolka_block *block) {
  REQUIRE(block_fits(block, weight),
          "A block of %d by %d does not fit a weight of %d by %d at row %d", block->rows,
          block->columns, weight->layout.rows, weight->layout.columns, block->first_row);
  TRY(reserve_per_thread(session, 2 * sizeof(float) * weight->depth));
  atomic_bool all_finite = true;
  write_job job = {session, weight, block, &all_finite};
  row_function write = block->encoding == TOLKA_INT4 ? write_int4_row : write_row;
  for_each_row(session, block->rows, block->columns, write, &job);
  return all_finite ? TOLKA_OK : fail(TOLKA_NOT_FINITE, "A weight is not finite");
}

void read_encoded_row(const kernel_table *kernels, char *output, const tolka_weight *matrix,
                      int32_t row) {
  packed_row from = locate_row(kernels, matrix, row);
  copy_units(output, from.unit, from.first, from.stride, from);
  if (matrix->layout.encoding == TOLKA_INT8) flip_offset(output, matrix->depth);
}

void unpack_row(const kernel_table *kernels, float *output, const tolka_weight *matrix, int32_t row,
                float scale, float *work) {
  tolka_encoding encoding = matrix->layout.encoding;
  if (encoding == TOLKA_INT4) {
    read_int4_row(kernels, work, matrix, row, scale);
  } else {
    if (matrix->scales) scale *= matrix->scales[row];
    char *encoded = (char *)(work + matrix->depth);
    read_encoded_row(kernels, encoded, matrix, row);
    kernels->decode(work, encoded, encoding, matrix->depth, scale);
  }
  if (matrix->layout.rotated) kernels->rotate_blocks(work, work, matrix->depth);
  memcpy(output, work, matrix->layout.columns * sizeof(float));
}
