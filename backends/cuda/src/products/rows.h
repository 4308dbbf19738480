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
    parts += (threadIdx.x - rank()) / WARP;
    value = parts[0];
    for (int i = 1; i < size / WARP; i++) value = combine(value, parts[i]);
    return value;
  }
};

// Each thread holds a few quads in registers. A row that fits these is read once for all passes.
// Construction starts the first loads, so that a kernel can queue others behind them.
template <tolka_encoding FORM>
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
  DEVICE int column_of(int start, int index) const {
    return start + (index * team_.size + team_.rank()) * QUAD;
  }
  DEVICE bool warp_has(int column) const { return column - lane_index() * QUAD < depth_; }

  DEVICE void load(int start) {
    const RowNorm &norm = product_.norm;
    int width = x_ ? product_.x.width : 0;
    bool has_vectors = product_.x.has_vectors();
    UNROLL
    for (int i = 0; i < HELD; i++) {
      int column = column_of(start, i);
      quads_[i] = load_quad(x_, column, width, has_vectors);
      gains_[i] = norm.gain && column < width ? load_quad(norm.gain + column) : Quad{{1, 1, 1, 1}};
      biases_[i] = norm.bias && column < width ? load_quad(norm.bias + column) : Quad{};
    }
    start_ = start;
    is_transformed_ = false;
  }

  DEVICE void transform() {
    UNROLL
    for (int i = 0; i < HELD; i++) {
      int column = column_of(start_, i);
      if (!warp_has(column)) break;
      if (product_.norm.is_present) {
        UNROLL
        for (int j = 0; j < QUAD; j++) {
          float normed = fmaf((quads_[i][j] - mean_) * inverse_, gains_[i][j], biases_[i][j]);
          quads_[i][j] = column + j < product_.x.width ? normed : 0;
        }
      }
      if constexpr (FORM != TOLKA_FLOAT32 && FORM != TOLKA_BFLOAT16)
        if (product_.shape.is_rotated) quads_[i] = rotate(quads_[i]);
    }
    is_transformed_ = true;
  }

  // Whole warps call `visit`, so a column may lie past the depth.
  template <bool TRANSFORMED, class Visit>
  DEVICE void sweep(Visit visit) {
    KEEP_LOOP
    for (int start = 0; start < depth_; start += HELD * QUAD * team_.size) {
      if (start != start_) load(start);
      if (TRANSFORMED && !is_transformed_) transform();
      UNROLL
      for (int i = 0; i < HELD; i++)
        if (warp_has(column_of(start, i))) visit(quads_[i], column_of(start, i));
    }
  }

  DEVICE void measure() {
    int width = product_.x.width;
    float sum = 0, squares = 0;
    if (product_.norm.is_centered) {
      sweep<false>([&](Quad quad, int) { sum += (quad[0] + quad[1]) + (quad[2] + quad[3]); });
      mean_ = team_.reduce(0, sum, Sum()) / float(width);
    }
    sweep<false>([&](Quad quad, int column) {
      UNROLL
      for (int j = 0; j < QUAD; j++)
        if (column + j < width) squares = fmaf(quad[j] - mean_, quad[j] - mean_, squares);
    });
    inverse_ = 1 / sqrtf(team_.reduce(1, squares, Sum()) / float(width) + product_.norm.epsilon);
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

// In the session's scratch memory.
tolka_status prepare_rows(tolka_session &session, const Product &product, tolka_encoding form,
                          PreparedRows *rows);

}  // namespace tolka
