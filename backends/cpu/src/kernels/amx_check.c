/* The AMX kernels are used only once they have agreed with AVX-512 on this very machine. */
#include <math.h>

#include "../platform.h"
#include "kernels.h"

/* Whole and partial tiles, and for bfloat16 a second chunk that ends within a step. */
enum { ROWS = 23, OUTPUTS = 2 * MAX_PANEL, DEPTH = 192, FLOAT_DEPTH = 181 };

typedef struct {
  float x[ROWS][DEPTH], scales[OUTPUTS], results[2][ROWS * OUTPUTS];
  uint16_t weights[OUTPUTS * DEPTH];
  int8_t rounded[ROWS][DEPTH];
  row_summary summaries[ROWS];
} sample;

static kernel_table amx;
static bool agrees;

/* Between -1 and 1, with every bit in use. */
static float next_random(uint32_t *state) {
  *state = *state * 1664525 + 1013904223;
  return (float)(int32_t)*state * 0x1p-31f;
}

static void fill(sample *s) {
  uint32_t state = 1;
  for (int i = 0; i < ROWS; i++) {
    for (int k = 0; k < DEPTH; k++) s->x[i][k] = next_random(&state);
    s->summaries[i].scale = amx.round_to_int8(s->rounded[i], s->x[i], DEPTH, 1);
    amx.summarize(&s->summaries[i], s->rounded[i], DEPTH);
  }
  for (int i = 0; i < OUTPUTS; i++) s->scales[i] = next_random(&state);
  /* The same bytes serve as int8 weights. */
  for (int i = 0; i < OUTPUTS * DEPTH; i++) {
    uint32_t bits;
    memcpy(&bits, &(float){next_random(&state)}, sizeof bits);
    s->weights[i] = (uint16_t)(bits >> 16);
  }
}

static bool products_agree(sample *s, tolka_encoding encoding, float tolerance) {
  bool is_int8 = encoding == TOLKA_INT8;
  int32_t depth = is_int8 ? DEPTH : FLOAT_DEPTH;
  tolka_weight matrix = {.layout = {.encoding = encoding},
                         .depth = depth,
                         .panel_bytes = MAX_PANEL * depth * (is_int8 ? 1 : 2),
                         .data = (char *)s->weights,
                         .scales = s->scales};
  packed_rows rows = is_int8 ? (packed_rows){(char *)s->rounded, DEPTH, s->summaries, ROWS, NULL}
                             : (packed_rows){(char *)s->x, sizeof s->x[0], NULL, ROWS, NULL};
  for (int i = 0; i < 2; i++) {
    const kernel_table *kernels = i ? &amx : &kernels_avx512_vnni;
    (is_int8 ? kernels->multiply_int8 : kernels->multiply_floats)(
        (tile){s->results[i], OUTPUTS}, rows, &matrix, 0, OUTPUTS / MAX_PANEL);
  }
  for (int i = 0; i < ROWS * OUTPUTS; i++)
    if (!(fabsf(s->results[0][i] - s->results[1][i]) <= tolerance)) return false;
  return true;
}

static void check(void) {
  amx = kernels_avx512_vnni;
  amx.name = "AMX";
  amx.fewest_band_rows = 192;
  amx.multiply_int8 = amx_multiply_int8;
  amx.multiply_floats = amx_multiply_floats;
  sample *s = map_memory(sizeof *s);
  if (!s) return;
  fill(s);
  /* The tolerance allows another order of summing, but not the loss of the smallest term. */
  agrees = products_agree(s, TOLKA_INT8, 0) && products_agree(s, TOLKA_BFLOAT16, 5e-5f);
  unmap_memory(s, sizeof *s);
}

const kernel_table *checked_amx_kernels(void) {
  static once_guard guard = NOT_YET_RUN;
  run_once(&guard, check);
  return agrees ? &amx : NULL;
}
