// The part of cuBLASLt, or with -DHIPBLAS of hipBLAS, that the backend uses, for the emulator. It
// follows the vendors' manuals, and aborts where a caller does not.
//
// MOCK_BLAS, read at each use: "broken" has no handle to give, and "picky" takes every other
// product.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vector>

#include "runtime.h"

#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "mock BLAS: not %s\n", #condition), abort()

namespace {

enum { R_32F = 0, R_16F = 2, R_8I = 3, R_32I = 10, R_16BF = 14 };

int64_t live_objects, products, requests;

bool is_mode(const char *mode) {
  const char *set = getenv("MOCK_BLAS");
  return set && !strcmp(set, mode);
}

bool refuses() { return is_mode("picky") && requests++ % 2; }

// Column-major.
struct Layout {
  int type;
  int64_t rows, columns, leading;

  double at(const void *data, int64_t row, int64_t column) const {
    int64_t i = column * leading + row;
    if (type == R_32F) return static_cast<const float *>(data)[i];
    if (type == R_16F) return static_cast<const _Float16 *>(data)[i];
    if (type == R_8I) return static_cast<const int8_t *>(data)[i];
    if (type == R_32I) return static_cast<const int32_t *>(data)[i];
    uint32_t bits = uint32_t(static_cast<const uint16_t *>(data)[i]) << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  // The rows of the matrix or of its transpose, one after another.
  std::vector<double> by_rows(const void *data, bool is_transposed) const {
    std::vector<double> all;
    for (int64_t i = 0; i < (is_transposed ? columns : rows); i++)
      for (int64_t j = 0; j < (is_transposed ? rows : columns); j++)
        all.push_back(is_transposed ? at(data, j, i) : at(data, i, j));
    return all;
  }
};

// d = alpha op(a) op(b) + beta c
struct Job {
  Layout a, b, c, d;
  bool transposes_a, transposes_b;
  const void *a_data, *b_data, *c_data;
  void *d_data;
  double alpha, beta;

  int64_t depth() const { return transposes_a ? a.rows : a.columns; }
};

uint16_t to_bfloat16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

void run(void *argument) {
  const Job &job = *static_cast<Job *>(argument);
  std::vector<double> a = job.a.by_rows(job.a_data, job.transposes_a);
  std::vector<double> b = job.b.by_rows(job.b_data, !job.transposes_b);
  for (int64_t column = 0, depth = job.depth(); column < job.d.columns; column++)
    for (int64_t row = 0; row < job.d.rows; row++) {
      double sum = 0;
      for (int64_t i = 0; i < depth; i++) sum += a[row * depth + i] * b[column * depth + i];
      sum = job.alpha * sum + (job.beta ? job.beta * job.c.at(job.c_data, row, column) : 0);
      int64_t i = column * job.d.leading + row;
      if (job.d.type == R_32I)
        static_cast<int32_t *>(job.d_data)[i] = int32_t(sum);
      else if (job.d.type == R_16BF)
        static_cast<uint16_t *>(job.d_data)[i] = to_bfloat16(float(sum));
      else
        static_cast<float *>(job.d_data)[i] = float(sum);
    }
}

void submit(Job job, bool is_int, const void *alpha, const void *beta, void *stream) {
  Layout scalar = {is_int ? R_32I : R_32F, 1, 1, 1};
  job.alpha = scalar.at(alpha, 0, 0);
  job.beta = scalar.at(beta, 0, 0);
  REQUIRE(stream);
  REQUIRE(job.a.type == job.b.type && (job.a.type == R_8I) == is_int);
  REQUIRE(job.c.type == job.d.type);
  REQUIRE(job.d.type == scalar.type || (job.d.type == R_16BF && job.a.type == R_16BF));
  REQUIRE(job.d.rows == (job.transposes_a ? job.a.columns : job.a.rows));
  REQUIRE(job.d.columns == (job.transposes_b ? job.b.rows : job.b.columns));
  REQUIRE(job.depth() == (job.transposes_b ? job.b.columns : job.b.rows));
  REQUIRE(job.c.rows == job.d.rows && job.c.columns == job.d.columns);
  for (const Layout &layout : {job.a, job.b, job.c, job.d}) REQUIRE(layout.leading >= layout.rows);
  if (is_int) {
    REQUIRE(job.transposes_a && !job.transposes_b && job.d.rows % 4 == 0 && job.depth() % 4 == 0);
    REQUIRE(job.a.leading % 4 == 0 && job.b.leading % 4 == 0 && job.d.leading % 4 == 0);
  }
  products++;
  emulator_enqueue(stream, run, &job, sizeof job);
}

template <class T>
int create(T **object, T value = {}) {
  live_objects++;
  *object = new T(value);
  return 0;
}

template <class T>
int destroy(T *object) {
  live_objects--;
  delete object;
  return 0;
}

struct Handle {
  void *stream;
};

}  // namespace

extern "C" {

int64_t mock_live_objects() { return live_objects; }
int64_t mock_products() { return products; }

#ifdef HIPBLAS

enum { OP_N = 111, OP_T = 112, COMPUTE_32F = 2, COMPUTE_32I = 9, GEMM_DEFAULT = 160 };

int hipblasCreate(Handle **handle) { return is_mode("broken") ? 1 : create(handle); }
int hipblasDestroy(Handle *handle) { return destroy(handle); }
int hipblasSetAtomicsMode(Handle *, int) { return 0; }
int hipblasSetStream(Handle *handle, void *stream) {
  handle->stream = stream;
  return 0;
}

int hipblasGemmEx(Handle *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                  const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
                  const void *beta, void *c, int c_type, int ldc, int compute, int algorithm) {
  REQUIRE((op_a == OP_N || op_a == OP_T) && (op_b == OP_N || op_b == OP_T));
  REQUIRE((compute == COMPUTE_32F || compute == COMPUTE_32I) && algorithm == GEMM_DEFAULT);
  if (refuses()) return 7;
  Layout left = op_a == OP_T ? Layout{a_type, k, m, lda} : Layout{a_type, m, k, lda};
  Layout right = op_b == OP_T ? Layout{b_type, n, k, ldb} : Layout{b_type, k, n, ldb};
  Layout result = {c_type, m, n, ldc};
  submit({left, right, result, result, op_a == OP_T, op_b == OP_T, a, b, c, c, 0, 0},
         compute == COMPUTE_32I, alpha, beta, handle->stream);
  return 0;
}

#else

enum { COMPUTE_32F = 68, COMPUTE_32I = 72, DESC_TRANSA = 3, PREF_WORKSPACE = 1, PREF_ALIGN_A = 5 };

struct Operation {
  int compute, scale_type;
  int32_t transposes[2];
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t alignments[4] = {256, 256, 256, 256};
};

// An algorithm needs all that the preference allowed it.
struct Heuristic {
  union {
    uint64_t data[8];
    Preference algorithm;
  };
  size_t workspace;
  int state;
  float waves;
  int reserved[4];
};

int cublasLtCreate(Handle **handle) { return is_mode("broken") ? 1 : create(handle); }
int cublasLtDestroy(Handle *handle) { return destroy(handle); }
int cublasLtMatmulDescDestroy(Operation *operation) { return destroy(operation); }
int cublasLtMatrixLayoutDestroy(Layout *layout) { return destroy(layout); }
int cublasLtMatmulPreferenceCreate(Preference **preference) { return create(preference); }
int cublasLtMatmulPreferenceDestroy(Preference *preference) { return destroy(preference); }

int cublasLtMatmulDescCreate(Operation **operation, int compute, int scale_type) {
  REQUIRE(compute == COMPUTE_32F ? scale_type == R_32F
                                 : compute == COMPUTE_32I && scale_type == R_32I);
  return create(operation, {compute, scale_type, {}});
}

int cublasLtMatmulDescSetAttribute(Operation *operation, int name, const void *value, size_t size) {
  REQUIRE((name == DESC_TRANSA || name == DESC_TRANSA + 1) && size == 4);
  memcpy(&operation->transposes[name - DESC_TRANSA], value, size);
  return 0;
}

int cublasLtMatrixLayoutCreate(Layout **layout, int type, uint64_t rows, uint64_t columns,
                               int64_t leading) {
  return create(layout, {type, int64_t(rows), int64_t(columns), leading});
}

int cublasLtMatmulPreferenceSetAttribute(Preference *to, int name, const void *value, size_t size) {
  REQUIRE(name == PREF_WORKSPACE ? size == 8 : unsigned(name - PREF_ALIGN_A) < 4 && size == 4);
  if (name == PREF_WORKSPACE)
    memcpy(&to->workspace, value, size);
  else
    memcpy(&to->alignments[name - PREF_ALIGN_A], value, size);
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(Handle *handle, Operation *, Layout *, Layout *, Layout *,
                                   Layout *, Preference *preference, int wanted, Heuristic *results,
                                   int *count) {
  REQUIRE(handle && wanted > 0);
  *count = !refuses();
  if (!*count) return 0;
  results->algorithm = *preference;
  results->workspace = preference->workspace;
  results->state = 0;
  return 0;
}

int cublasLtMatmul(Handle *handle, Operation *operation, const void *alpha, const void *a,
                   Layout *a_layout, const void *b, Layout *b_layout, const void *beta,
                   const void *c, Layout *c_layout, void *d, Layout *d_layout,
                   const Preference *algorithm, void *workspace, size_t bytes, void *stream) {
  REQUIRE(handle && bytes >= algorithm->workspace && uintptr_t(workspace) % 256 == 0);
  const void *matrices[] = {a, b, c, d};
  for (int i = 0; i < 4; i++) REQUIRE(uintptr_t(matrices[i]) % algorithm->alignments[i] == 0);
  submit({*a_layout, *b_layout, *c_layout, *d_layout, operation->transposes[0] == 1,
          operation->transposes[1] == 1, a, b, c, d, 0, 0},
         operation->compute == COMPUTE_32I, alpha, beta, stream);
  return 0;
}

#endif
}
