// Preparing rows for a product: their norm, rotation and rounding.
//
// A prepared row has a form, named by an encoding:
// - float32 and bfloat16: the numbers.
// - float16: the numbers over a power of two, which is the row's scale, so that none overflows.
// - int8: multiples of the row's scale.
// - int4, for such weights: in each span, int8 multiples of each group's own step, and then a pair
//   of floats for each group: that step, and the sum of the rounded values.
#pragma once

#include "product.h"

namespace tolka {

constexpr int INT4_SPAN_COLUMNS = span_columns(TOLKA_INT4);
constexpr int INT4_FORM_SPAN_BYTES = INT4_SPAN_COLUMNS + SPAN_GROUPS * 8;

HOST_DEVICE constexpr int64_t prepared_bytes(tolka_encoding form, int64_t depth) {
  return depth / span_columns(form) * (form == TOLKA_INT4 ? INT4_FORM_SPAN_BYTES : SPAN_BYTES);
}

// The whole warps that prepare one row. A block's teams have one size, and meet at barriers.
struct Team {
  static constexpr int MOST_WARPS = 16, REDUCTIONS = 3;
  static constexpr int SHARED_BYTES = REDUCTIONS * MOST_WARPS * 4;

  int size;  // A power of two.
  char *shared;

  DEVICE int rank() const { return threadIdx.x & (size - 1); }

  // Each `turn` has its own memory, which saves a second barrier.
  template <class T, class Combine>
  DEVICE T reduce(int turn, T value, Combine combine) const {
    value = warp_reduce(value, combine);
    if (size == WARP) return value;
    T *parts = reinterpret_cast<T *>(shared) + turn * MOST_WARPS;
    if (lane_index() == 0) parts[warp_index()] = value;
    __syncthreads();
    // Zero changes neither a sum nor a peak.
    value = lane_index() < size / WARP ? parts[(threadIdx.x - rank()) / WARP + lane_index()] : 0;
    return warp_reduce(value, combine);
  }
};

// Rows are read in whole quads, which `align_rows` provides for.
// Each thread holds a few quads in registers. A row that fits these is read once for all passes.
// Construction starts the first loads, so that a kernel can queue others behind them.
template <tolka_encoding FORM, bool MAY_ROTATE = (FORM >= TOLKA_INT8)>
class RowPreparer {
 public:
  static constexpr int HELD = 4;

  // A team without a row passes null, and still takes part.
  DEVICE RowPreparer(const Product &product, Team team, const float *x)
      : product_(product), team_(team), x_(x), depth_(x ? product.shape.depth : 0) {
    load(0);
  }

  // Returns the row's scale.
  DEVICE float write(char *to) {
    if (product_.norm.is_present) measure();
    uint32_t peak = 0;
    if constexpr (FORM == TOLKA_FLOAT16 || FORM == TOLKA_INT8) {
      sweep<true>([&](Quad quad, int) { peak = raise_peak(peak, quad); });
      peak = team_.reduce(2, peak, Largest());
    }
    if constexpr (FORM == TOLKA_INT8) {
      Int8Rounding rounding(peak);
      sweep<true>([&](Quad quad, int column) {
        if (column < depth_) store_vector(to + column, rounding.bytes_of(quad));
      });
      return rounding.step;
    } else if constexpr (FORM == TOLKA_FLOAT16) {
      // The peak lands between 2^14 and 2^15.
      uint32_t exponent = least(most(peak >> 23, 15u), 254u) - 14;
      float factor = __uint_as_float((254 - exponent) << 23);
      sweep<true>([&](Quad quad, int column) {
        if (column < depth_) store_narrowed<Half>(to + 2 * int64_t(column), quad, factor);
      });
      return __uint_as_float(exponent << 23);
    } else {
      sweep<true>([&](Quad quad, int column) { write_unscaled(to, quad, column); });
      return 1;
    }
  }

 private:
  // Beside int4 weights and their groups, there are no registers left to ask for biases early.
  static constexpr bool HOLDS_BIASES = FORM != TOLKA_INT4;

  DEVICE int column_of(int start, int index) const {
    return start + (index * team_.size + team_.rank()) * QUAD;
  }
  DEVICE bool warp_has(int column) const { return column - lane_index() * QUAD < depth_; }

  // Past the row's end, a gain of zero keeps the padding zero.
  DEVICE void load(int start) {
    const RowNorm &norm = product_.norm;
    start_ = start;
    is_transformed_ = false;
    UNROLL
    for (int i = 0; i < HELD; i++) {
      int column = column_of(start, i);
      if (!warp_has(column)) break;
      bool is_inside = column < product_.x.width;
      quads_[i] = is_inside ? load_quad(x_ + column) : Quad{};
      if (!norm.is_present) continue;
      float unit = is_inside ? 1 : 0;
      gains_[i] =
          is_inside && norm.gain ? load_quad(norm.gain + column) : Quad{{unit, unit, unit, unit}};
      if constexpr (HOLDS_BIASES) load_bias(i);
    }
  }

  DEVICE void load_bias(int index) {
    int column = column_of(start_, index);
    const float *bias = product_.norm.bias;
    biases_[index] = bias && column < product_.x.width ? load_quad(bias + column) : Quad{};
  }

  DEVICE void transform() {
    is_transformed_ = true;
    UNROLL
    for (int i = 0; i < HELD; i++) {
      if (!warp_has(column_of(start_, i))) break;
      if (product_.norm.is_present) {
        if constexpr (!HOLDS_BIASES) load_bias(i);
        UNROLL
        for (int j = 0; j < QUAD; j++)
          quads_[i][j] = fmaf((quads_[i][j] - mean_) * inverse_, gains_[i][j], biases_[i][j]);
      }
      if constexpr (MAY_ROTATE)
        if (product_.shape.is_rotated) quads_[i] = rotate(quads_[i]);
    }
  }

  // Whole warps call `visit`, so a column may lie past the depth.
  template <bool TRANSFORMED, class Visit>
  DEVICE void sweep(Visit visit) {
    KEEP_LOOP
    for (int start = 0; start < depth_; start += HELD * QUAD * team_.size) {
      if (start != start_) load(start);
      if (TRANSFORMED && !is_transformed_) transform();
      UNROLL
      for (int i = 0; i < HELD; i++) {
        if (!warp_has(column_of(start, i))) break;
        visit(quads_[i], column_of(start, i));
      }
    }
  }

  DEVICE void measure() {
    int width = product_.x.width;
    float sum = 0, squares = 0;
    if (product_.norm.is_centered) {
      sweep<false>([&](Quad quad, int) { sum += (quad[0] + quad[1]) + (quad[2] + quad[3]); });
      mean_ = team_.reduce(0, sum, Sum()) * product_.norm.per_column;
    }
    sweep<false>([&](Quad quad, int column) {
      if (column >= width) return;
      UNROLL
      for (int j = 0; j < QUAD; j++) squares = fmaf(quad[j] - mean_, quad[j] - mean_, squares);
    });
    inverse_ = rsqrtf(
        fmaf(team_.reduce(1, squares, Sum()), product_.norm.per_column, product_.norm.epsilon));
  }

  DEVICE void write_unscaled(char *to, Quad quad, int column) const {
    if constexpr (FORM == TOLKA_INT4) {
      static_assert(INT4_SPAN_COLUMNS == WARP * QUAD, "a warp holds a span, all within the depth");
      constexpr int LANES = TOLKA_INT4_GROUP / QUAD;
      Int8Rounding rounding(warp_reduce<LANES>(raise_peak(0, quad), Largest()));
      uint32_t bytes = rounding.bytes_of(quad);
      int32_t total = warp_reduce<LANES>(dot4(bytes, 0x01010101, 0), Sum());
      char *span = to + prepared_bytes(FORM, column);
      store_vector(span + lane_index() * QUAD, bytes);
      if (lane_index() % LANES == 0)
        store_vector(span + INT4_SPAN_COLUMNS + lane_index() / LANES * 8,
                     make_float2(rounding.step, rounding.step * float(total)));
    } else if (column < depth_) {
      if constexpr (FORM == TOLKA_BFLOAT16)
        store_narrowed<Bfloat16>(to + 2 * int64_t(column), quad);
      else
        store_quad(to + 4 * int64_t(column), quad);
    }
  }

  const Product &product_;
  Team team_;
  const float *x_;
  int depth_, start_;
  bool is_transformed_;
  float mean_ = 0, inverse_ = 1;
  Quad quads_[HELD], gains_[HELD], biases_[HELD];
};

struct PreparedRows {
  char *data;
  float *scales;
  int64_t pitch;
};

// float16 rows are rotated for int4 weights that were expanded.
template <tolka_encoding FORM>
using ManyRowPreparer = RowPreparer<FORM, FORM == TOLKA_FLOAT16 || FORM >= TOLKA_INT8>;

// In the session's scratch memory.
tolka_status allocate_rows(tolka_session &session, const Product &product, tolka_encoding form,
                           PreparedRows *rows);
tolka_status prepare_rows(tolka_session &session, const Product &product, tolka_encoding form,
                          PreparedRows *rows);

}  // namespace tolka
