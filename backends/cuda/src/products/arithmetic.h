// Multiplying one span of weights by prepared rows, with tensor cores or without.
//
// With g = lane / 4 and t = lane % 4, a warp's tile of 16 weight rows by 8 prepared ones has the
// layout of a matrix instruction's sums: [2h + e] belongs to weight row g + 8h and to row 2t + e.
#pragma once

#include "rows.h"

namespace tolka {

constexpr int TILE_WEIGHT_ROWS = 16, TILE_ROWS = 8;

DEVICE int lane_row() { return lane_index() / SPAN_PARTS; }
DEVICE int lane_part() { return lane_index() % SPAN_PARTS; }

DEVICE uint32_t word_of(uint4 vector, int index) {
  return index == 0 ? vector.x : index == 1 ? vector.y : index == 2 ? vector.z : vector.w;
}

// One part of a span of a weight row, and for int4 the scales and offsets of the whole span.
struct WeightPart {
  uint4 data, groups;
};

// An int4 group's step and sum in a prepared span.
DEVICE float2 group_summary(const char *span, int group) {
  return load_vector<float2>(span + INT4_SPAN_COLUMNS + 8 * group);
}

// `line` is the weights' scale and offset.
DEVICE float add_group(float sum, int32_t levels, float2 line, float2 summary) {
  return fmaf(float(levels), line.x * summary.x, fmaf(line.y, summary.y, sum));
}

// Plain instructions, which every GPU has. Rows are never narrowed to 16 bits.
template <tolka_encoding WEIGHTS>
struct Portable {
  static constexpr tolka_encoding ENCODING = WEIGHTS;
  static constexpr tolka_encoding FORM = WEIGHTS >= TOLKA_INT8 ? WEIGHTS : TOLKA_FLOAT32;
  static constexpr bool USES_TENSOR_CORES = false;
  static constexpr int ROW_BYTES = int(prepared_bytes(FORM, span_columns(WEIGHTS)));
  using Total = std::conditional_t<WEIGHTS == TOLKA_INT8, int32_t, float>;

  // Adds the products of one part of a span. Compilers share the conversions and loads of
  // neighbouring calls.
  static DEVICE Total add_part(Total sum, const WeightPart &weights, const char *span, int part) {
    UNROLL
    for (int i = 0; i < 4; i++) {
      uint32_t word = word_of(weights.data, i);
      if constexpr (WEIGHTS == TOLKA_INT4) {
        uint2 x = load_vector<uint2>(span + i * TOLKA_INT4_GROUP + 8 * part);
        int32_t levels = dot4(low_levels(word), x.x, dot4(high_levels(word), x.y, 0));
        float2 line = widen_pair<Half>(word_of(weights.groups, i));
        // Each of the four parts brings a quarter of the offset's term.
        line.y *= 1.f / SPAN_PARTS;
        sum = add_group(sum, levels, line, group_summary(span, i));
      } else if constexpr (WEIGHTS == TOLKA_INT8) {
        sum = dot4(word, word_of(load_vector<uint4>(span + part * PART_BYTES), i), sum);
      } else if constexpr (WEIGHTS == TOLKA_FLOAT32) {
        sum = fmaf(__uint_as_float(word), load_quad(span + part * PART_BYTES)[i], sum);
      } else {
        Quad x = load_quad(span + (2 * part + i / 2) * PART_BYTES);
        float2 pair = widen_pair<Narrow<WEIGHTS>>(word);
        sum = fmaf(pair.y, x[i % 2 * 2 + 1], fmaf(pair.x, x[i % 2 * 2], sum));
      }
    }
    return sum;
  }
};

#if TOLKA_TENSOR_CORES

// The weights are a matrix instruction's left side, so that few rows waste little of it. The order
// along the depth is free as long as both sides agree, so a lane feeds its own part of each as it
// lies in memory, and nothing is transposed or exchanged.
template <tolka_encoding WEIGHTS>
struct TensorCores {
  static constexpr tolka_encoding ENCODING = WEIGHTS, FORM = WEIGHTS;
  static constexpr bool USES_TENSOR_CORES = true;
  static constexpr int ROW_BYTES = int(prepared_bytes(FORM, span_columns(WEIGHTS)));
  using Total = std::conditional_t<WEIGHTS == TOLKA_INT8, int32_t, float>;

  // `span_of(r)` is where this span of row `r` lies. Only the first `rows` need to be right.
  template <int M, int N, class SpanOf>
  static DEVICE void add_span(Total (&sums)[M][N][4], const WeightPart (&weights)[M][2], int rows,
                              SpanOf span_of) {
    if constexpr (WEIGHTS == TOLKA_INT4) {
      UNROLL
      for (int group = 0; group < SPAN_GROUPS; group++)
        add_groups(sums, weights, rows, span_of, group);
    } else {
      UNROLL
      for (int n = 0; n < N; n++) {
        if (n && n * TILE_ROWS >= rows) break;
        uint4 x =
            load_vector<uint4>(span_of(n * TILE_ROWS + lane_row()) + lane_part() * PART_BYTES);
        UNROLL
        for (int i = 0; i < 4; i += 2) {
          UNROLL
          for (int m = 0; m < M; m++) {
            uint4 upper = weights[m][0].data, lower = weights[m][1].data;
            uint32_t left[4] = {word_of(upper, i), word_of(lower, i), word_of(upper, i + 1),
                                word_of(lower, i + 1)};
            if constexpr (WEIGHTS == TOLKA_INT8)
              mma_16x8x32(sums[m][n], left, word_of(x, i), word_of(x, i + 1));
            else
              mma_16x8x16<Narrow<WEIGHTS>>(sums[m][n], left, word_of(x, i), word_of(x, i + 1));
          }
        }
      }
    }
  }

 private:
  template <int M, int N, class SpanOf>
  static DEVICE void add_groups(float (&sums)[M][N][4], const WeightPart (&weights)[M][2], int rows,
                                SpanOf span_of, int group) {
    uint32_t left[M][4];
    float2 lines[M][2];
    UNROLL
    for (int i = 0; i < 2 * M; i++) {
      const WeightPart &part = weights[i / 2][i % 2];
      left[i / 2][i % 2] = low_levels(word_of(part.data, group));
      left[i / 2][i % 2 + 2] = high_levels(word_of(part.data, group));
      lines[i / 2][i % 2] = widen_pair<Half>(word_of(part.groups, group));
    }
    UNROLL
    for (int n = 0; n < N; n++) {
      if (n && n * TILE_ROWS >= rows) break;
      int first = n * TILE_ROWS;
      uint2 x = load_vector<uint2>(span_of(first + lane_row()) + group * TOLKA_INT4_GROUP +
                                   8 * lane_part());
      float2 summaries[2] = {group_summary(span_of(first + 2 * lane_part()), group),
                             group_summary(span_of(first + 2 * lane_part() + 1), group)};
      UNROLL
      for (int m = 0; m < M; m++) {
        int32_t levels[4] = {};
        mma_16x8x32(levels, left[m], x.x, x.y);
        UNROLL
        for (int i = 0; i < 4; i++)
          sums[m][n][i] = add_group(sums[m][n][i], levels[i], lines[m][i / 2], summaries[i % 2]);
      }
    }
  }
};

#endif

// Calls `function` with an instance of one of the above.
template <class Function>
tolka_status with_arithmetic(tolka_encoding encoding, [[maybe_unused]] bool uses_tensor_cores,
                             Function function) {
  return with_encoding(encoding, [&](auto constant) {
    constexpr tolka_encoding ENCODING = decltype(constant)::value;
#if TOLKA_TENSOR_CORES
    if constexpr (ENCODING != TOLKA_FLOAT32)
      if (uses_tensor_cores) return function(TensorCores<ENCODING>());
#endif
    return function(Portable<ENCODING>());
  });
}

}  // namespace tolka
