// Large products by a BLAS library. int4 weights are expanded to float16 for it, one at a time.
#include "epilogue.h"
#include "library.h"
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

// What one quad of results is made of. Loading is apart, so that several can be on their way.
struct Ingredients {
  Quad sums, gates, residuals;

  DEVICE void load(const Unfinished &job, int row, int column) {
    const Product &product = job.product;
    sums = load_sums(job, job.sums, row, column);
    gates = product.is_gated() ? load_sums(job, job.gate_sums, row, column) : Quad{};
    residuals = !product.residual.data
                    ? Quad{}
                    : load_quad(product.residual.row(row), column, product.shape.width,
                                product.residual.has_vectors());
  }

  DEVICE Quad results(const Unfinished &job, int row, int column) const {
    const QuadEpilogue epilogue(job.product, job.product.matrices, column);
    Quad quad = epilogue.apply(job.product, job.row_scales[row], sums, gates);
    UNROLL
    for (int i = 0; i < QUAD; i++) quad[i] += residuals[i];
    return quad;
  }

  static DEVICE Quad load_sums(const Unfinished &job, RawSums from, int row, int column) {
    int64_t index = row * from.stride + column;
    if (job.is_narrow) return load_widened<Bfloat16>(static_cast<Bfloat16 *>(from.data) + index);
    uint4 bits = load_vector<uint4>(static_cast<uint32_t *>(from.data) + index);
    bool is_int = job.product.shape.encoding == TOLKA_INT8;
    auto value = [=](uint32_t x) { return is_int ? float(int32_t(x)) : __uint_as_float(x); };
    return {{value(bits.x), value(bits.y), value(bits.z), value(bits.w)}};
  }
};

constexpr int BATCH = 4, BLOCK_COLUMNS = THREADS * BATCH * QUAD;

// Give `take` this thread's results among BLOCK_COLUMNS columns.
template <class Take>
DEVICE void finish_columns(const Unfinished &job, int row, int first, Take take) {
  Ingredients loaded[BATCH];
  first += threadIdx.x * QUAD;
  UNROLL
  for (int i = 0; i < BATCH; i++)
    if (int column = first + i * THREADS * QUAD; column < job.product.shape.width)
      loaded[i].load(job, row, column);
  UNROLL
  for (int i = 0; i < BATCH; i++)
    if (int column = first + i * THREADS * QUAD; column < job.product.shape.width)
      take(loaded[i].results(job, row, column), column);
}

KERNEL(THREADS) finish(Unfinished job) {
  begin_kernel();
  const Floats &output = job.product.output;
  int blocks = divide_up(output.width, BLOCK_COLUMNS), row = blockIdx.x / blocks;
  finish_columns(job, row, blockIdx.x % blocks * BLOCK_COLUMNS, [&](Quad results, int column) {
    store_quad(output.row(row), column, output.width, output.has_vectors(), results);
  });
}

// A block for each row, which passes through shared memory on its way into `next`.
template <tolka_encoding FORM>
KERNEL(THREADS)
finish_and_prepare(Unfinished job, Product next, PreparedRows rows) {
  begin_kernel();
  const Floats &output = job.product.output;
  float *kept = reinterpret_cast<float *>(dynamic_shared() + Team::SHARED_BYTES);
  int row = blockIdx.x;
  KEEP_LOOP
  for (int first = 0; first < output.width; first += BLOCK_COLUMNS)
    finish_columns(job, row, first, [&](Quad results, int column) {
      store_quad(kept + column, results);
      if (!job.is_private) store_quad(output.row(row) + column, results);
    });
  __syncthreads();
  ManyRowPreparer<FORM> preparer(next, {THREADS, dynamic_shared()}, kept);
  float scale = preparer.write(rows.data + row * rows.pitch);
  if (!threadIdx.x) rows.scales[row] = scale;
}

tolka_status prepare_after(tolka_session &session, Unfinished &before, const Product &product,
                           tolka_encoding form, PreparedRows *rows) {
  size_t shared_bytes = Team::SHARED_BYTES + product.x.width * sizeof(float);
  if (!before.sums.data || shared_bytes > size_t(session.model->device.shared_bytes)) {
    TRY(finish_product(session, before));
    return prepare_rows(session, product, form, rows);
  }
  TRY(allocate_rows(session, product, form, rows));
  TRY(with_encoding(form, [&](auto constant) {
    return launch(session, finish_and_prepare<decltype(constant)::value>, product.rows(), THREADS,
                  shared_bytes, before, product, *rows);
  }));
  if (!before.is_private) before = {};
  return TOLKA_OK;
}

int64_t finish_blocks(const Product &product) {
  return int64_t(product.rows()) * divide_up(product.shape.width, BLOCK_COLUMNS);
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

tolka_status finish_product(tolka_session &session, Unfinished &unfinished) {
  Unfinished job = std::exchange(unfinished, {});
  if (!job.sums.data) return TOLKA_OK;
  return launch(session, finish, unsigned(finish_blocks(job.product)), THREADS, 0, job);
}

tolka_status multiply_by_library(tolka_session &session, const Product &product, bool is_private,
                                 Unfinished &unfinished, bool *is_done) {
  Blas *blas = find_blas(session);
  const MatrixShape &shape = product.shape;
  if (!blas || finish_blocks(product) > INT32_MAX) return TOLKA_OK;
  bool is_int4 = shape.encoding == TOLKA_INT4;
  tolka_encoding form = is_int4 ? TOLKA_FLOAT16 : shape.encoding;
  // The next product's output may lie where this one's residual does.
  is_private &= !product.residual.data;
  // Sums that will only be rounded to bfloat16 anyway then take half of the memory's time.
  bool is_narrow = is_private && form == TOLKA_BFLOAT16;
  // An odd width is multiplied with the matrix's rows of padding, which keeps the fast kernels.
  bool is_in_place =
      !is_narrow && product.output.has_vectors() && product.output.stride <= INT32_MAX;
  int32_t width = is_in_place ? shape.width : round_up(shape.width, ROW_MULTIPLE);
  bool is_finished = is_in_place && needs_no_finish(product, *blas);

  PreparedRows prepared;
  RawSums sums = {product.output.data, product.output.stride}, gate_sums = {};
  auto allocate = [&](RawSums *to) {
    char *data = nullptr;
    TRY(session.scratch.allocate(int64_t(product.rows()) * width * (is_narrow ? 2 : 4), &data));
    *to = {data, width};
    return TOLKA_OK;
  };
  Half *expanded = nullptr;
  if (!is_in_place) TRY(allocate(&sums));
  if (product.is_gated()) TRY(allocate(&gate_sums));
  if (is_int4) TRY(session.scratch.allocate(int64_t(width) * shape.depth, &expanded));
  TRY(prepare_after(session, unfinished, product, form, &prepared));

  for (int is_gate = 0; is_gate <= product.is_gated(); is_gate++) {
    const MatrixData &matrix = is_gate ? product.matrices.gate : product.matrices.weight;
    const RawSums &to = is_gate ? gate_sums : sums;
    const void *weights = matrix.rows;
    if (is_int4) {
      TRY(launch(session, expand, width, THREADS, 0, shape, matrix, expanded));
      weights = expanded;
    }
    const float *addend = is_finished ? product.residual.data : nullptr;
    PlainProduct plain = {form,           weights,     prepared.data,      addend,   to.data, width,
                          product.rows(), shape.depth, int32_t(to.stride), is_narrow};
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
  unfinished = {};
  if (!is_finished) unfinished = {product, sums, gate_sums, prepared.scales, is_private, is_narrow};
  return TOLKA_OK;
}

}  // namespace tolka
