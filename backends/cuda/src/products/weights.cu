// Creating weights, and packing a checkpoint's blocks into them on the device.
#include "matrix.h"
#include "products.h"

namespace tolka {
namespace {

constexpr int THREADS = 256;
// Deeper int8 products could overflow their 32-bit sums.
constexpr int MAX_INT8_DEPTH = 1 << 16;
constexpr int64_t UPLOAD_BYTES = 16 << 20;
// The least magnitudes that round to infinity, as the bits of a float32.
constexpr uint32_t FLOAT32_LIMIT = 0x7f800000, FLOAT16_LIMIT = 0x477ff000,
                   BFLOAT16_LIMIT = 0x7f7f8000;

struct Findings {
  int32_t is_not_finite, exceeds_float16;
};

DEVICE Quad read_block(const tolka_block &block, int64_t row, int column) {
  Quad quad = {};
  float scale = block.scales ? block.scales[row] : 1;
  UNROLL
  for (int i = 0; i < QUAD; i++) {
    if (column + i >= block.columns) continue;
    int64_t at = row * block.columns + column + i;
    switch (block.encoding) {
      case TOLKA_FLOAT32: quad[i] = static_cast<const float *>(block.data)[at]; break;
      case TOLKA_FLOAT16: quad[i] = widen(static_cast<const Half *>(block.data)[at]); break;
      case TOLKA_BFLOAT16: quad[i] = widen(static_cast<const Bfloat16 *>(block.data)[at]); break;
      case TOLKA_INT16: quad[i] = static_cast<const int16_t *>(block.data)[at]; break;
      default: quad[i] = static_cast<const int8_t *>(block.data)[at];
    }
    quad[i] *= scale;
  }
  return quad;
}

KERNEL(THREADS) write_array(tolka_block block, float *floats, Findings *findings) {
  begin_kernel();
  int quads = divide_up(block.columns, QUAD);
  int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x, row = index / quads;
  if (row >= block.rows) return;
  int column = int(index % quads) * QUAD;
  Quad quad = read_block(block, row, column);
  store_quad(floats + (block.first_row + row) * block.columns, column, block.columns, false, quad);
  if (raise_peak(0, quad) >= FLOAT32_LIMIT) atomicAdd(&findings->is_not_finite, 1);
}

// A warp for each row.
KERNEL(THREADS)
write_rows(tolka_block block, tolka_encoding wanted, MatrixShape shape, MatrixData data,
           Findings *findings) {
  begin_kernel();
  int64_t row = int64_t(blockIdx.x) * (THREADS / WARP) + warp_index();
  if (row >= block.rows) return;
  auto read = [&](int column) {
    Quad quad = read_block(block, row, column);
    return shape.is_rotated && !block.rotated ? rotate(quad) : quad;
  };
  uint32_t peak = 0;
  for (int start = 0; start < shape.depth; start += WARP * QUAD)
    peak = raise_peak(peak, read(start + lane_index() * QUAD));
  peak = warp_reduce(peak, Largest());
  uint32_t limit = wanted == TOLKA_FLOAT16    ? FLOAT16_LIMIT
                   : wanted == TOLKA_BFLOAT16 ? BFLOAT16_LIMIT
                                              : FLOAT32_LIMIT;
  Int8Rounding rounding(peak);
  float int16_step = most(__uint_as_float(peak), 1e-30f) / INT16_MAX;
  if (lane_index() == 0) {
    if (peak >= limit) atomicAdd(&findings->is_not_finite, 1);
    if (wanted == TOLKA_INT8) data.scales[block.first_row + row] = rounding.step;
  }
  char *to = data.rows + (block.first_row + row) * shape.row_bytes();
  for (int start = 0; start < shape.depth; start += WARP * QUAD) {
    int64_t column = start + lane_index() * QUAD;
    Quad quad = read(int(column));
    if (column >= shape.depth) continue;
    if (wanted == TOLKA_INT16) {
      UNROLL
      for (int i = 0; i < QUAD; i++) quad[i] = rintf(quad[i] / int16_step) * int16_step;
    }
    switch (shape.encoding) {
      case TOLKA_FLOAT16: store_narrowed<Half>(to + 2 * column, quad); break;
      case TOLKA_BFLOAT16: store_narrowed<Bfloat16>(to + 2 * column, quad); break;
      case TOLKA_INT8: store_vector(to + column, rounding.bytes_of(quad)); break;
      default: store_quad(to + 4 * column, quad);
    }
  }
}

// A thread for each group.
KERNEL(THREADS)
write_groups(tolka_block block, MatrixShape shape, MatrixData data, Findings *findings) {
  begin_kernel();
  int groups = block.columns / TOLKA_INT4_GROUP;
  int64_t index = int64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (index >= int64_t(block.rows) * groups) return;
  int64_t row = block.first_row + index / groups;
  int group = int(index % groups);
  for (int part = 0; part < SPAN_PARTS; part++) {
    uint32_t levels = static_cast<const uint32_t *>(block.data)[index * SPAN_PARTS + part],
             word = 0;
    UNROLL
    for (int i = 0; i < 8; i++) word |= (levels >> 4 * i & 15) << (i % 4 * 8 + i / 4 * 4);
    int64_t offset = int4_word_offset(group * TOLKA_INT4_GROUP + 8 * part);
    store_vector(data.rows + row * shape.row_bytes() + offset, word);
  }
  float scale = block.scales[index], offset = block.offsets[index];
  uint32_t pair = narrow_pair<Half>(scale, offset);
  data.groups[row * shape.row_groups() + group] = pair;
  float2 kept = widen_pair<Half>(pair);
  if (raise_peak(0, {{scale, offset}}) >= FLOAT16_LIMIT) atomicAdd(&findings->is_not_finite, 1);
  if (raise_peak(0, {{fmaf(15.f, kept.x, kept.y)}}) >= FLOAT16_LIMIT)
    atomicAdd(&findings->exceeds_float16, 1);
}

tolka_status check_layout(const tolka_weight_layout &layout) {
  tolka_encoding encoding = layout.encoding;
  REQUIRE(
      layout.rows > 0 && layout.columns > 0 && layout.rows < 1 << 30 && layout.columns < 1 << 30,
      "A weight cannot have %d rows of %d", layout.rows, layout.columns);
  REQUIRE(layout.packed ? unsigned(encoding) <= TOLKA_INT4 : encoding == TOLKA_FLOAT32,
          "A weight cannot be kept in encoding %d", encoding);
  REQUIRE(encoding == TOLKA_INT4 || !layout.rotated == (encoding != TOLKA_INT8),
          "int8 weights are rotated, and wider ones are not");
  REQUIRE(encoding != TOLKA_INT8 || layout.columns <= MAX_INT8_DEPTH,
          "int8 products are limited to a depth of %d. Use another compute type.", MAX_INT8_DEPTH);
  return TOLKA_OK;
}

bool block_fits(const tolka_block &block, const tolka_weight_layout &layout) {
  bool same_rotation = !block.rotated == !layout.rotated;
  bool encoding_fits =
      layout.encoding == TOLKA_INT4
          ? block.encoding == TOLKA_INT4 && block.scales && block.offsets && same_rotation &&
                block.columns % TOLKA_INT4_GROUP == 0
          : unsigned(block.encoding) <= TOLKA_INT8 && (same_rotation || !block.rotated);
  int32_t columns = round_up(layout.columns, block.rotated ? int32_t(TOLKA_ROTATION_BLOCK) : 1);
  return encoding_fits && block.columns == columns && block.first_row >= 0 && block.rows >= 0 &&
         block.rows <= layout.rows - block.first_row;
}

int64_t row_bytes(const tolka_block &block) {
  switch (block.encoding) {
    case TOLKA_FLOAT32: return 4 * int64_t(block.columns);
    case TOLKA_INT8: return block.columns;
    case TOLKA_INT4: return block.columns / 2;
    default: return 2 * int64_t(block.columns);
  }
}

template <class T>
tolka_status allocate_zeros(tolka_session &session, int64_t count, T **result) {
  TRY(session.model->memory.allocate(count, result));
  return status_of(GPU(MemsetAsync)(*result, 0, count * sizeof(T), session.queue.stream));
}

tolka_status allocate_matrix(tolka_session &session, Matrix &matrix) {
  const tolka_weight_layout &layout = matrix.layout;
  // No GPU multiplies int16, so its rounded values are kept as floats.
  tolka_encoding encoding = layout.encoding == TOLKA_INT16 ? TOLKA_FLOAT32 : layout.encoding;
  int32_t depth = round_up(layout.columns, most(span_columns(encoding), int(TOLKA_ROTATION_BLOCK)));
  matrix.shape = {encoding, layout.rows, depth, depth / span_columns(encoding),
                  layout.rotated != 0};
  int64_t rows = round_up(layout.rows, ROW_MULTIPLE);
  TRY(allocate_zeros(session, rows * matrix.shape.row_bytes(), &matrix.data.rows));
  if (encoding == TOLKA_INT8) TRY(allocate_zeros(session, rows, &matrix.data.scales));
  if (encoding == TOLKA_INT4)
    TRY(allocate_zeros(session, rows * matrix.shape.row_groups(), &matrix.data.groups));
  return TOLKA_OK;
}

// `block` points to device memory here.
tolka_status pack(tolka_session &session, tolka_weight &weight, const tolka_block &block,
                  Findings *findings) {
  auto blocks = [&](int64_t threads_per_row) {
    return unsigned(divide_up(block.rows * threads_per_row, THREADS));
  };
  if (!weight.layout.packed)
    return launch(session, write_array, blocks(divide_up(block.columns, QUAD)), THREADS, 0, block,
                  weight.floats, findings);
  const Matrix &matrix = matrix_of(&weight);
  if (block.encoding == TOLKA_INT4)
    return launch(session, write_groups, blocks(block.columns / TOLKA_INT4_GROUP), THREADS, 0,
                  block, matrix.shape, matrix.data, findings);
  return launch(session, write_rows, blocks(WARP), THREADS, 0, block, weight.layout.encoding,
                matrix.shape, matrix.data, findings);
}

// A few megabytes at a time, so that a large block does not need its own size again.
tolka_status upload_and_pack(tolka_session &session, tolka_weight &weight, const tolka_block &block,
                             Findings *findings) {
  int64_t bytes = row_bytes(block), rows = least(block.rows, most(1, UPLOAD_BYTES / bytes));
  bool is_int4 = block.encoding == TOLKA_INT4;
  int64_t row_scales = is_int4 ? block.columns / TOLKA_INT4_GROUP : 1;
  char *data;
  float *scales = nullptr, *offsets = nullptr;
  TRY(session.scratch.allocate(rows * bytes, &data));
  if (block.scales) TRY(session.scratch.allocate(rows * row_scales, &scales));
  if (is_int4) TRY(session.scratch.allocate(rows * row_scales, &offsets));
  for (int64_t first = 0; first < block.rows; first += rows) {
    tolka_block part = block;
    part.data = data;
    part.scales = scales;
    part.offsets = offsets;
    part.first_row += int32_t(first);
    part.rows = int32_t(least(rows, block.rows - first));
    auto upload = [&](void *to, const void *from, int64_t each) {
      return status_of(GPU(MemcpyAsync)(to, static_cast<const char *>(from) + first * each,
                                        part.rows * each, GPU(MemcpyHostToDevice),
                                        session.queue.stream));
    };
    TRY(upload(data, block.data, bytes));
    if (scales) TRY(upload(scales, block.scales, row_scales * sizeof(float)));
    if (offsets) TRY(upload(offsets, block.offsets, row_scales * sizeof(float)));
    TRY(pack(session, weight, part, findings));
  }
  return TOLKA_OK;
}

}  // namespace

tolka_status create_weight(tolka_session &session, const tolka_weight_layout &layout,
                           tolka_weight **result) {
  TRY(check_layout(layout));
  std::unique_ptr<tolka_weight> weight(layout.packed ? new Matrix : new tolka_weight);
  weight->layout = layout;
  if (layout.packed) {
    TRY(allocate_matrix(session, static_cast<Matrix &>(*weight)));
  } else {
    TRY(allocate_zeros(session, int64_t(layout.rows) * layout.columns, &weight->floats));
  }
  *result = session.model->weights.emplace_back(std::move(weight)).get();
  return TOLKA_OK;
}

tolka_status write_weight(tolka_session &session, tolka_weight &weight, const tolka_block &block) {
  REQUIRE(block_fits(block, weight.layout),
          "A block of %d by %d does not fit a weight of %d by %d at row %d", block.rows,
          block.columns, weight.layout.rows, weight.layout.columns, block.first_row);
  Findings *on_device, found;
  TRY(session.scratch.allocate(1, &on_device));
  TRY_GPU(GPU(MemsetAsync)(on_device, 0, sizeof found, session.queue.stream));
  TRY(upload_and_pack(session, weight, block, on_device));
  TRY_GPU(GPU(MemcpyAsync)(&found, on_device, sizeof found, GPU(MemcpyDeviceToHost),
                           session.queue.stream));
  TRY_GPU(GPU(StreamSynchronize)(session.queue.stream));
  if (found.exceeds_float16) static_cast<Matrix &>(weight).exceeds_float16 = true;
  return found.is_not_finite ? fail(TOLKA_NOT_FINITE, "A weight is not finite") : TOLKA_OK;
}

}  // namespace tolka
