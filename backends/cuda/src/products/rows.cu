// Preparing many rows, as a pass of its own.
#include "rows.h"

namespace tolka {
namespace {

constexpr int THREADS = 256;

template <tolka_encoding FORM>
KERNEL(THREADS)
prepare(Product product, int team_size, PreparedRows rows) {
  begin_kernel();
  Team team = {team_size, dynamic_shared()};
  int64_t row = (int64_t(blockIdx.x) * THREADS + threadIdx.x) / team_size;
  bool has_row = row < product.rows();
  ManyRowPreparer<FORM> preparer(product, team, has_row ? product.source(int(row)) : nullptr);
  float scale = preparer.write(rows.data + row * rows.pitch);
  if (has_row && team.rank() == 0) rows.scales[row] = scale;
}

KERNEL(THREADS) copy_padded(Floats to, Floats from) {
  begin_kernel();
  for (int column = threadIdx.x; column < to.stride; column += THREADS)
    to.row(blockIdx.x)[column] = column < from.width ? from.row(blockIdx.x)[column] : 0;
}

}  // namespace

tolka_status align_rows(tolka_session &session, Floats &x) {
  if (x.has_vectors()) return TOLKA_OK;
  Floats from = x;
  x.stride = round_up(x.width, QUAD);
  TRY(session.scratch.allocate(x.capacity * x.stride, &x.data));
  return launch(session, copy_padded, x.capacity, THREADS, 0, x, from);
}

tolka_status allocate_rows(tolka_session &session, const Product &product, tolka_encoding form,
                           PreparedRows *rows) {
  rows->pitch = prepared_bytes(form, product.shape.depth);
  TRY(session.scratch.allocate(product.rows() * rows->pitch, &rows->data));
  return session.scratch.allocate(product.rows(), &rows->scales);
}

tolka_status prepare_rows(tolka_session &session, const Product &product, tolka_encoding form,
                          PreparedRows *rows) {
  TRY(allocate_rows(session, product, form, rows));
  return with_encoding(form, [&](auto constant) {
    constexpr tolka_encoding FORM = decltype(constant)::value;
    int team = WARP;
    while (team < THREADS && team * RowPreparer<FORM>::HELD * QUAD < product.shape.depth) team *= 2;
    return launch(session, prepare<FORM>, divide_up(product.rows(), THREADS / team), THREADS,
                  Team::SHARED_BYTES, product, team, *rows);
  });
}

}  // namespace tolka
