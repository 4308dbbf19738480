// Large products by a BLAS library. int4 weights are expanded to float16 for it, one at a time.
#include "epilogue.h"
#include "products.h"
#include "rows.h"
#include "state.h"

namespace tolka {
namespace {

constexpr int THREADS = 256;

// One that the process has already comes first, as Python loads the best for the driver. It is
// never unloaded.
void *load_library() {
  for (int if_loaded : {RTLD_NOLOAD, 0})
    for (const char *name : blas_libraries())
      if (void *library = dlopen(name, RTLD_LAZY | if_loaded)) return library;
  return nullptr;
}

Blas *find_blas(tolka_session &session) {
  ProductState &state = product_state(session);
  if (std::exchange(state.has_sought_blas, true)) return state.blas.get();
  if (void *library = load_library()) {
    state.blas = open_cublas_lt(library, session);
    if (!state.blas) state.blas = open_hipblas(library, session);
    (void)GPU(GetLastError)();
  }
  return state.blas.get();
}

// A thread for each word of eight levels.
KERNEL(THREADS) expand(MatrixShape shape, MatrixData data, Half *expanded) {
  begin_kernel();
  shape.encoding = TOLKA_INT4;  // So that the compiler drops the others.
  int64_t row = blockIdx.x;
  for (int column = threadIdx.x * 2 * QUAD; column < shape.depth; column += THREADS * 2 * QUAD) {
    Quad a = decode_quad(shape, data, row, column),
         b = decode_quad(shape, data, row, column + QUAD);
    store_vector(expanded + row * shape.depth + column,
                 make_uint4(narrow_pair<Half>(a[0], a[1]), narrow_pair<Half>(a[2], a[3]),
                            narrow_pair<Half>(b[0], b[1]), narrow_pair<Half>(b[2], b[3])));
  }
}

// The library's sums, in whole quads. Those of the weight may be the output itself.
struct RawSums {
  float *data;
  int64_t stride;

  DEVICE Quad load(int row, int column, bool is_int) const {
    uint4 bits = load_vector<uint4>(data + row * stride + column);
    auto value = [=](uint32_t x) { return is_int ? float(int32_t(x)) : __uint_as_float(x); };
    return {{value(bits.x), value(bits.y), value(bits.z), value(bits.w)}};
  }
};

KERNEL(THREADS) finish(Product product, RawSums sums, RawSums gate_sums, const float *row_scales) {
  begin_kernel();
  int width = product.shape.width, blocks = divide_up(width, THREADS * QUAD);
  int row = blockIdx.x / blocks, column = (blockIdx.x % blocks * THREADS + threadIdx.x) * QUAD;
  if (column >= width) return;
  bool is_int = product.shape.encoding == TOLKA_INT8;
  Quad results = sums.load(row, column, is_int), gates = {}, residuals = {};
  if (product.is_gated()) gates = gate_sums.load(row, column, is_int);
  if (product.residual.data)
    residuals = load_quad(product.residual.row(row), column, width, product.residual.has_vectors());
  const QuadEpilogue epilogue(product, product.matrices, column);
  results = epilogue.apply(product, row_scales[row], results, gates);
  UNROLL
  for (int i = 0; i < QUAD; i++) results[i] += residuals[i];
  store_quad(product.output.row(row), column, width, product.output.has_vectors(), results);
}

// Whether the library's sums, with the residual as their addend, are the results.
bool needs_no_finish(const Product &product, const Blas &blas) {
  tolka_encoding encoding = product.shape.encoding;
  const Floats &residual = product.residual;
  return (encoding == TOLKA_FLOAT32 || encoding == TOLKA_BFLOAT16) && !product.is_gated() &&
         !product.bias && product.activation == TOLKA_IDENTITY &&
         (!residual.data ||
          (blas.can_add() && residual.has_vectors() && residual.stride == product.output.stride));
}

}  // namespace

bool has_blas() { return load_library(); }

tolka_status multiply_by_library(tolka_session &session, const Product &product, bool *is_done) {
  Blas *blas = find_blas(session);
  const MatrixShape &shape = product.shape;
  int64_t finish_blocks = int64_t(product.rows()) * divide_up(shape.width, THREADS * QUAD);
  if (!blas || finish_blocks > INT32_MAX) return TOLKA_OK;
  bool is_int4 = shape.encoding == TOLKA_INT4;
  tolka_encoding form = is_int4 ? TOLKA_FLOAT16 : shape.encoding;
  // An odd width is multiplied with the matrix's rows of padding, which keeps the fast kernels.
  bool is_in_place = product.output.has_vectors() && product.output.stride <= INT32_MAX;
  int32_t width = is_in_place ? shape.width : round_up(shape.width, ROW_MULTIPLE);
  bool is_finished = is_in_place && needs_no_finish(product, *blas);

  PreparedRows prepared;
  RawSums sums = {product.output.data, is_in_place ? product.output.stride : width};
  RawSums gate_sums = {nullptr, width};
  Half *expanded = nullptr;
  int64_t count = int64_t(product.rows()) * width;
  if (!is_in_place) TRY(session.scratch.allocate(count, &sums.data));
  if (product.is_gated()) TRY(session.scratch.allocate(count, &gate_sums.data));
  if (is_int4) TRY(session.scratch.allocate(int64_t(width) * shape.depth, &expanded));
  TRY(prepare_rows(session, product, form, &prepared));

  for (int is_gate = 0; is_gate <= product.is_gated(); is_gate++) {
    const MatrixData &matrix = is_gate ? product.matrices.gate : product.matrices.weight;
    const RawSums &to = is_gate ? gate_sums : sums;
    const void *weights = matrix.rows;
    if (is_int4) {
      TRY(launch(session, expand, width, THREADS, 0, shape, matrix, expanded));
      weights = expanded;
    }
    const float *addend = is_finished ? product.residual.data : nullptr;
    PlainProduct plain = {form,  weights,        prepared.data, addend,            to.data,
                          width, product.rows(), shape.depth,   int32_t(to.stride)};
    auto call = [=] {
      if (blas->multiply(plain)) return TOLKA_OK;
      (void)GPU(GetLastError)();
      return fail(TOLKA_UNAVAILABLE, "The BLAS library refused a product that it took before");
    };
    // A refusal the first time only means that another kernel must do it.
    if (session.queue.call(call)) return TOLKA_OK;
  }
  *is_done = true;
  session.model->note_taken(TOLKA_PATH_BLAS);
  if (is_finished) return TOLKA_OK;
  return launch(session, finish, unsigned(finish_blocks), THREADS, 0, product, sums, gate_sums,
                prepared.scales);
}

}  // namespace tolka
