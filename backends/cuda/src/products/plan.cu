// Choosing a kernel for a product. The thresholds are estimates from an H100's data sheet.
#include "product.h"

namespace tolka {
namespace {

// What a multiprocessor gets from the second-level cache in the time that a launch costs.
constexpr int64_t BYTES_PER_LAUNCH = 256 << 10;
// Fewer rows are bound by memory, and gain more from the fused kernels than from a library. int4
// must be expanded for a library first, which only many rows repay.
constexpr int FEWEST_LIBRARY_ROWS = 65, FEWEST_EXPANDED_ROWS = 384;

bool can_use_tensor_cores(const tolka_model &model, tolka_encoding encoding) {
  return model.has_tensor_cores_for(encoding) &&
         (encoding >= TOLKA_INT8 || (encoding != TOLKA_FLOAT32 && may_narrow_to(model, encoding)));
}

// The rows for each block of the streamed kernel, or 0 if that does not suit.
int choose_streamed_rows(const tolka_model &model, const Product &product, bool uses_tensor_cores,
                         int matrices, int most_rows) {
  int fitting = streamed_rows(model, product.shape, uses_tensor_cores);
  int usual = divide_up(product.rows(), matrices), multiprocessors = model.device.multiprocessors;
  if (!model.allows(TOLKA_PATH_FEW_ROWS) || !fitting || product.rows() > UINT16_MAX) return 0;
  if (usual <= fitting) return least(least(most_rows, 2 * usual), fitting);
  // Small matrices are read again for each block of rows, which still beats a second launch.
  int blocks = divide_up(usual, fitting);
  int64_t bytes = product.shape.width * product.shape.row_bytes() * (product.is_gated() ? 2 : 1);
  bool is_small = matrices == 1 && blocks <= multiprocessors &&
                  blocks * bytes <= multiprocessors * BYTES_PER_LAUNCH;
  return is_small ? divide_up(usual, blocks) : 0;
}

}  // namespace

Plan plan_product(const tolka_model &model, const Product &product, int matrices, int most_rows) {
  const MatrixShape &shape = product.shape;
  // One row leaves plain instructions time to spare, and they need not narrow it.
  if (most_rows == 1 && choose_streamed_rows(model, product, false, matrices, 1))
    return {Plan::STREAMED, false, 1};
  bool uses_tensor_cores = can_use_tensor_cores(model, shape.encoding);
  if (int rows = choose_streamed_rows(model, product, uses_tensor_cores, matrices, most_rows))
    return {Plan::STREAMED, uses_tensor_cores, rows};

  Plan plan = {Plan::LARGE_TILES, uses_tensor_cores, 0};
  TileSize large = tile_size(shape.encoding, plan);
  int usual = divide_up(product.rows(), matrices);
  int64_t tiles = int64_t(matrices) * divide_up(usual, large.rows) *
                  divide_up(shape.width * (product.is_gated() ? 2 : 1), large.weight_rows);
  if (2 * usual <= large.rows || 2 * tiles < model.device.multiprocessors)
    plan.kernel = Plan::SMALL_TILES;
  plan.block_rows = tile_size(shape.encoding, plan).rows;
  return plan;
}

bool suits_library(const tolka_model &model, const Product &product, Plan plan) {
  tolka_encoding encoding = product.shape.encoding;
  if (!model.allows(TOLKA_PATH_BLAS) || plan.kernel == Plan::STREAMED) return false;
  if (encoding == TOLKA_INT4)
    return product.rows() >= FEWEST_EXPANDED_ROWS && may_narrow_to(model, TOLKA_FLOAT16);
  return product.rows() >= FEWEST_LIBRARY_ROWS &&
         (encoding == TOLKA_FLOAT32 || encoding == TOLKA_INT8 || may_narrow_to(model, encoding));
}

tolka_status multiply(tolka_session &session, const Product &product, Plan plan) {
  if (plan.uses_tensor_cores) session.model->note_taken(TOLKA_PATH_TENSOR_CORES);
  if (plan.kernel != Plan::STREAMED) return multiply_tiled(session, product, plan);
  session.model->note_taken(TOLKA_PATH_FEW_ROWS);
  return multiply_streamed(session, product, plan);
}

}  // namespace tolka
