// Looking up rows of a packed matrix, which may be a tied head's too.
#include "matrix.h"
#include "products.h"

namespace tolka {
namespace {

constexpr int THREADS = 128;

KERNEL(THREADS)
look_up(Floats output, Ints ids, Ints keep, MatrixShape shape, MatrixData data, float scale) {
  begin_kernel();
  int row = blockIdx.x;
  if (row >= ids.rows()) return;
  int id = *ids.row(row);
  if (keep.data && !*keep.row(row)) scale = 0;
  for (int start = (blockIdx.y * THREADS + warp_index() * WARP) * QUAD; start < output.width;
       start += gridDim.y * THREADS * QUAD) {
    int column = start + lane_index() * QUAD;
    Quad quad = column < shape.depth ? decode_quad(shape, data, id, column) : Quad{};
    if (shape.is_rotated) quad = rotate(quad);
    UNROLL
    for (int i = 0; i < QUAD; i++) quad[i] *= scale;
    store_quad(output.row(row), column, output.width, output.has_vectors(), quad);
  }
}

}  // namespace

tolka_status launch_embed(tolka_session &session, const tolka_embed &op, Floats output, Ints ids,
                          Ints keep) {
  const Matrix &table = matrix_of(op.table);
  dim3 grid(output.capacity, least(divide_up(output.width, THREADS * QUAD), 64));
  return launch(session, look_up, grid, THREADS, 0, output, ids, keep, table.shape, table.data,
                op.scale);
}

}  // namespace tolka
