/* Compiled once for each instruction set, with KERNELS naming the table and SIMD its header. */
#include "kernels.h"

#include <math.h>

#include "simd.h"

/* Each part builds on those before it. */
/* clang-format off */
#include "functions.inc"
#include "rows.inc"
#include "delta_rule.inc"
#include "quantize.inc"
#include "gemm.inc"
#include "gemm_float.inc"
#include "gemm_int8.inc"
#include "gemm_int4.inc"
#include "attention_scores.inc"
#include "attention_mix.inc"
#include "select.inc"
/* clang-format on */

const kernel_table KERNELS = {
    .name = ISA_NAME,
    .panel_width = PANEL,
    .fewest_band_rows = INT8_SATURATES ? 24 : 48,
    .multiply_floats = multiply_floats,
    .multiply_int8 = multiply_int8,
    .multiply_int4 = multiply_int4,
    .multiply_listed = multiply_listed,
    .finish = finish,
    .rotate_blocks = rotate_blocks,
    .round_to_int8 = round_to_int8,
    .round_groups = round_groups,
    .summarize = summarize,
#if INT8_SATURATES
    .mark_long_runs = mark_long_runs,
#endif
    .decode = decode,
    .narrow = narrow,
    .normalize = normalize,
    .activate = activate,
    .scale_rows = scale_rows,
    .add_scaled = add_scaled,
    .add_product = add_product,
    .rotary = rotary,
    .mean_square = mean_square,
    .delta_rule = delta_rule,
    .round_key = round_key,
    .round_value = round_value,
    .score = score,
    .exponentiate = exponentiate,
    .mix = mix,
#if MULTIPLIES_INT16
    .mix_rounded = mix_rounded,
#endif
    .top = top,
    .list_from = list_from,
    .sum_exp = sum_exp,
    .short_sum = SHORT_SUM,
    .lanes = LANES,
    .sum_listed = sum_listed,
    .sum_from = sum_from,
};
