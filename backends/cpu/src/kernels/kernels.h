/* The kernels of one instruction set. Each runs on one thread, on operands already checked.
 *
 * A kernel's result for one row never depends on the other rows or on where a tile begins: every
 * sum runs in one fixed order. That is what makes results independent of batching and threads. */
#ifndef TOLKA_KERNELS_H
#define TOLKA_KERNELS_H

#include "../common.h"
#include "tolka_backend.h"

enum {
  MAX_LANES = 16,
  MAX_PANEL = 64,
  STREAMED_ROWS = 2, /* Products of so few rows are fastest on long runs of panels. */
  QUAD = 4,          /* int8 products are summed four at a time. */
  RUN = 4 * QUAD,    /* And without VNNI, so many columns at a time. See gemm_int8_runs.inc. */
  INT4_GROUP_BYTES = TOLKA_INT4_GROUP / 2 + 2 * 2, /* With its scale and offset. */
  LISTED_TILE = 4,
  MOST_SORTED = 256,
  KEY_TILE = 2 * MAX_LANES,
  KEY_CHUNK = 512,
  VALUES_AHEAD = 16 /* How far prefetches run ahead of their use. */
};

/* The zero of packed int8 weights. x86 multiplies unsigned by signed bytes, and Arm two signed. */
#ifdef __aarch64__
enum { INT8_OFFSET = 0 };
#else
enum { INT8_OFFSET = 128 };
#endif

/* Floats are in the order of these integers. Flipping again gives a float's bits back. */
static inline int32_t flip_negative(int32_t bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

static inline int32_t ordered_bits(float x) {
  int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return flip_negative(bits);
}

/* Not for int4. */
static inline int item_bytes(tolka_encoding encoding) {
  return encoding == TOLKA_FLOAT32 ? 4 : encoding == TOLKA_INT8 ? 1 : 2;
}

/* A packed matrix is a run of panels, each with `panel_width` outputs. Within a panel, floats and
 * int16 lie as [depth][output], and int8 as [depth / QUAD][output][QUAD]. int4 lies group by
 * group: like int8, with the group's second half in the high bits of its first, and then the
 * outputs' float16 scales and their float16 offsets. */
struct tolka_weight {
  tolka_weight_layout layout;
  int32_t depth; /* The columns, with padding. */
  int64_t panel_bytes, bytes;
  char *data;
  float *scales;                /* Of integer matrices, per output. */
  uint8_t *long_runs;           /* As [panel][run], where the kernels mark them. */
  struct vendor_matrix *vendor; /* Where a vendor's library multiplies it, or NULL. */
};

/* Part of a quad of activations that was too large to multiply with its run. */
typedef struct {
  int32_t column;
  int32_t quad;
} spill;

typedef struct {
  float scale;
  int32_t sum, spilled_sum;
  int32_t spill_count;
  spill *spills; /* With room for two from every quad of the row. */
} row_summary;

/* For int4 products, one of these for each group follows a row of int8 activations. */
typedef struct {
  float scale;
  float sum; /* Of the values that the group stands for. */
} group_summary;

typedef struct {
  float *data;
  int64_t stride;
} tile;

/* `output = activation(product + bias) * (gate + gate_bias) + residual`, skipping what is NULL. */
typedef struct {
  tile output, product, gate, residual;
  const float *bias, *gate_bias;
  tolka_activation activation;
} epilogue;

/* The left side of a product: floats, or int8 with summaries. */
typedef struct {
  const char *data;
  int64_t stride; /* In bytes. */
  const row_summary *summaries;
  int32_t count;
  const epilogue *after; /* Whose output and residual the product may fetch meanwhile, or NULL. */
} packed_rows;

/* One head's keys, or its values: float32, or int16 with a scale each. A whole vector can be read
 * at the end of an int16 one. */
typedef struct {
  const char **rows; /* With room for 1 + VALUES_AHEAD more. */
  float *scales;
  int32_t count, width;
  tolka_encoding encoding;
  /* Few entries are read too soon for prefetches to help. They were fetched earlier, and kernels
   * fetch those `next_head` bytes further on instead, unless that is 0. */
  bool are_fetched;
  int64_t next_head;
} entries;

typedef struct {
  float peak, sum;
} softmax_total;

typedef struct {
  float decay, strength, key_scale, query_scale;
} delta_factors;

/* One head's rows. With `k` and `q` scaled by their factors, each row does
 * `S = decay S`, `S += strength k (value - kᵀS)ᵀ` and `output = qᵀS`. */
typedef struct {
  tile output, queries, keys, values;
  const delta_factors *factors;
  int32_t count, key_width, value_width;
} delta_rows;

/* Enough for `score` and for `mix_rounded`. */
static inline size_t attention_work_bytes(int64_t rows, int64_t width) {
  int64_t padded = round_up(width, 2 * MAX_LANES);
  return (padded * (KEY_TILE + rows) + rows) * sizeof(float) + rows * padded_bytes(2 * KEY_CHUNK);
}

typedef struct {
  const char *name;
  int32_t panel_width;
  /* With so many rows, a product hides the time that its weights take to arrive. */
  int32_t fewest_band_rows;

  /* Products of `rows` with some panels. All of each panel's outputs are written. */
  void (*multiply_floats)(tile output, packed_rows rows, const tolka_weight *matrix,
                          int32_t first_panel, int32_t panels);
  void (*multiply_int8)(tile output, packed_rows rows, const tolka_weight *matrix,
                        int32_t first_panel, int32_t panels);
  void (*multiply_int4)(tile output, packed_rows rows, const tolka_weight *matrix,
                        int32_t first_panel, int32_t panels);
  /* Plain rows of weights, a multiple of LISTED_TILE, times at most LISTED_TILE rows of `x`. The
   * sums lie as [weight][row]. */
  void (*multiply_listed)(int32_t *sums, const int8_t *const *weights, int32_t count,
                          const int16_t *x, int32_t rows, int32_t depth);
  void (*finish)(const epilogue *parts, int32_t rows, int32_t columns);

  /* Pad `x` with zeros to whole blocks, rotate it, and return the largest magnitude. */
  float (*rotate_blocks)(float *output, const float *x, int32_t count);
  /* Round rotated values to multiples of `peak / 127`, which is returned. */
  float (*round_to_int8)(int8_t *output, const float *x, int32_t count, float peak);
  void (*round_groups)(int8_t *output, const float *x, int32_t count);
  /* `row` has room for a quad more for each run. */
  void (*summarize)(row_summary *summary, int8_t *row, int32_t count);
  /* NULL where products have no runs and no spills. */
  void (*mark_long_runs)(uint8_t *marks, const int8_t *row, int32_t count);
  /* Returns the largest magnitude, which is NaN if any value is. */
  float (*decode)(float *output, const void *data, tolka_encoding encoding, int32_t count,
                  float scale);

  /* To the nearest float16, or to infinity. */
  void (*narrow)(void *output, const float *x, int32_t count);

  void (*normalize)(float *output, const float *x, int32_t count, const tolka_normalization *norm);
  void (*activate)(float *output, const float *x, int32_t count, tolka_activation activation,
                   float input_scale, float output_scale);
  void (*scale_rows)(tile output, tile x, int32_t rows, int32_t count, const float *factors,
                     int32_t factor_stride);
  void (*add_scaled)(float *output, const float *a, const float *b, float scale, int32_t count);
  void (*add_product)(float *sum, const float *a, const float *b, int32_t count);
  void (*rotary)(float *output, const float *x, int32_t count, const float *angles, int32_t pairs,
                 int32_t head_width, bool interleaved);

  float (*mean_square)(const float *x, int32_t count);
  /* The order of the state's `key_width * value_width` floats is the kernel's own. */
  void (*delta_rule)(float *state, const delta_rows *rows);

  /* These return the scale. */
  float (*round_key)(int16_t *output, const float *x, int32_t count);
  float (*round_value)(int16_t *output, const float *x, int32_t count);
  /* Rows of `scores` have room for KEY_TILE more keys. */
  void (*score)(tile scores, tile queries, int32_t rows, entries keys, void *work);
  /* Turns scores into weights that still need dividing by the sum. It may write zeros to MAX_LANES
   * more. */
  softmax_total (*exponentiate)(float *scores, int32_t count);
  void (*mix)(tile output, tile weights, int32_t rows, entries values);
  /* In integers, for at most KEY_CHUNK int16 values. NULL where that is no faster. */
  void (*mix_rounded)(tile output, tile weights, int32_t rows, entries values, void *work);

  /* The `k` largest, in order, with the lower index first among equals. Slow past MOST_SORTED. */
  void (*top)(int32_t *indices, float *values, int32_t k, const float *x, int32_t count);
  /* The indices of those that reach `threshold`, and how many they are. */
  int32_t (*list_from)(int32_t *indices, const float *x, int32_t count, float threshold);
  /* The sum of `exp((x - shift) * scale)`. The terms go to `output`, unless it is NULL. As many
   * floats at `next`, if that is given, are fetched meanwhile. */
  float (*sum_exp)(float *output, const float *x, int32_t count, float shift, float scale,
                   const float *next);
  /* It adds up, as doubles, sums of `short_sum` terms in whole vectors, and then the rest. */
  int32_t short_sum, lanes;
  /* What `sum_exp` gives for a row of `size` whose only terms are these, at ascending indices. */
  float (*sum_listed)(const int32_t *indices, const float *terms, int32_t count, int32_t size);
  /* The sum of those `weights`, or of ones if it is NULL, whose `x` is at least `threshold`. */
  float (*sum_from)(const float *weights, const float *x, int32_t count, float threshold);
} kernel_table;

/* A build has those that its architecture and its compiler allow. */
extern const kernel_table kernels_generic, kernels_avx2, kernels_avx_vnni, kernels_avx512,
    kernels_avx512_vnni, kernels_neon, kernels_neon_dotprod, kernels_neon_i8mm;

void amx_multiply_floats(tile output, packed_rows rows, const tolka_weight *matrix,
                         int32_t first_panel, int32_t panels);
void amx_multiply_int8(tile output, packed_rows rows, const tolka_weight *matrix,
                       int32_t first_panel, int32_t panels);
/* The AVX-512 VNNI kernels with those two products, or NULL if they give wrong results. */
const kernel_table *checked_amx_kernels(void);

tolka_status choose_kernels(const kernel_table **table, const char **reason);

#endif
