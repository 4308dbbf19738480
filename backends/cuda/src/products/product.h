// One product with its prologue and epilogue, and the ways to run it.
//
// - streamed: a block holds a few rows, and the weights pass through registers. One launch.
// - tiled: the rows are prepared first, and tiles of both sides pass through shared memory.
// - a BLAS library, between a pass that prepares the rows and one that finishes the sums.
#pragma once

#include "matrix.h"
#include "session.h"
#include "view.h"

namespace tolka {

struct MatrixPair {
  MatrixData weight, gate;  // The gate's rows are null where there is none.
};

// The rows that one block multiplies, all by the same matrices.
struct Segment {
  int32_t first, count, expert;
};

// For Experts, where only the device knows which rows meet which matrices. Otherwise all zero.
struct Routing {
  const MatrixPair *experts;
  const Segment *segments;  // Those that are not needed have no rows.
  const int32_t *sources;   // The row of `x` for each row of the output, or null for the same.
  int32_t segment_count;
};

struct RowNorm {
  const float *gain, *bias;
  float epsilon, per_column;  // The latter is 1 over the width, which is a multiple of QUAD.
  bool is_present, is_centered;
};

struct Product {
  Floats output, x, residual;
  MatrixShape shape;
  MatrixPair matrices;  // Under routing, any one expert's.
  const float *bias, *gate_bias;
  tolka_activation activation;
  RowNorm norm;
  Routing routing;

  HOST_DEVICE int32_t rows() const { return output.capacity; }
  HOST_DEVICE bool is_gated() const { return matrices.gate.rows; }

  HOST_DEVICE int32_t segment_count(int block_rows) const {
    return routing.segments ? routing.segment_count : divide_up(rows(), block_rows);
  }
  DEVICE Segment segment(int index, int block_rows) const {
    if (routing.segments) return routing.segments[index];
    return {index * block_rows, least(block_rows, rows() - index * block_rows), 0};
  }
  DEVICE MatrixPair matrices_for(Segment segment) const {
    if (routing.segments) return routing.experts[segment.expert];
    return matrices;
  }
  DEVICE const float *source(int row) const {
    return x.row(routing.sources ? routing.sources[row] : row);
  }
};

struct Plan {
  enum Kernel { STREAMED, SMALL_TILES, LARGE_TILES };

  Kernel kernel;
  bool uses_tensor_cores;
  int32_t block_rows;
};

// Whether the compute type lets rows be rounded to this 16-bit encoding.
inline bool may_narrow_to(const tolka_model &model, tolka_encoding encoding) {
  return model.arithmetic == encoding ||
         (encoding == TOLKA_FLOAT16 && model.arithmetic == TOLKA_BFLOAT16);
}

// Replace rows that cannot be read in whole quads by a padded copy. No model's own rows need it.
tolka_status align_rows(tolka_session &session, Floats &x);

// For a product whose rows are spread over `matrices` matrices, of which none gets more than
// `most_rows`.
Plan plan_product(const tolka_model &model, const Product &product, int matrices, int most_rows);
bool suits_library(const tolka_model &model, const Product &product, Plan plan);
tolka_status multiply(tolka_session &session, const Product &product, Plan plan);

// The most rows that a block of the streamed kernel should take, which may be none.
int streamed_rows(const tolka_model &model, const MatrixShape &shape, bool uses_tensor_cores);
tolka_status multiply_streamed(tolka_session &session, const Product &product, Plan plan);

struct TileSize {
  int32_t rows, weight_rows;
};
TileSize tile_size(tolka_encoding encoding, Plan plan);
tolka_status multiply_tiled(tolka_session &session, const Product &product, Plan plan);

}  // namespace tolka
