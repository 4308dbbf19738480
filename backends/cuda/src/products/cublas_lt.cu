// Products by cuBLASLt, of CUDA 12 or 13.
//
// Its matrices are column-major, so it computes the transposed sums as weightsᵀ times rows. That
// is the one arrangement that its int8 kernels take without reordered copies.
#include "blas.h"

#if defined(__CUDACC__) && __has_include(<cublasLt.h>)
#include <cublasLt.h>
#define HAS_CUBLAS_HEADER
#endif

namespace tolka {
namespace {

using Object = void *;
using Status = int;

constexpr int COMPUTE_FLOAT32 = 68, COMPUTE_INT32 = 72, TRANSPOSED = 1;
constexpr int TRANSPOSE_A = 3;
constexpr int MOST_WORKSPACE = 1, ALIGNMENT_OF_C = 7, ALIGNMENT_OF_D = 8;

struct Algorithm {
  uint64_t data[8];
};

struct Suggestion {
  Algorithm algorithm;
  size_t workspace_bytes;
  Status status;
  float waves;
  int reserved[4];
};

#define EACH_FUNCTION(X)                                                                   \
  X(Create, Object *)                                                                      \
  X(Destroy, Object)                                                                       \
  X(MatmulDescCreate, Object *, int, DataType)                                             \
  X(MatmulDescSetAttribute, Object, int, const void *, size_t)                             \
  X(MatmulDescDestroy, Object)                                                             \
  X(MatrixLayoutCreate, Object *, DataType, uint64_t, uint64_t, int64_t)                   \
  X(MatrixLayoutDestroy, Object)                                                           \
  X(MatmulPreferenceCreate, Object *)                                                      \
  X(MatmulPreferenceSetAttribute, Object, int, const void *, size_t)                       \
  X(MatmulPreferenceDestroy, Object)                                                       \
  X(MatmulAlgoGetHeuristic, Object, Object, Object, Object, Object, Object, Object, int,   \
    Suggestion *, int *)                                                                   \
  X(Matmul, Object, Object, const void *, const void *, Object, const void *, Object,      \
    const void *, const void *, Object, void *, Object, const Algorithm *, void *, size_t, \
    GPU(Stream_t))

struct Functions {
#define DECLARE(name, ...) Status (*name)(__VA_ARGS__);
  EACH_FUNCTION(DECLARE)
#undef DECLARE

  bool find(void *library) {
#define FIND(name, ...) &&find_function(library, "cublasLt" #name, name)
    return true EACH_FUNCTION(FIND);
#undef FIND
  }
};

#ifdef HAS_CUBLAS_HEADER
// Two types are passed alike if both are pointers, or both are integers of one size.
template <class A, class B>
constexpr bool IS_PASSED_ALIKE =
    sizeof(A) == sizeof(B) && std::is_pointer<A>::value == std::is_pointer<B>::value &&
    !std::is_floating_point<B>::value && !std::is_class<B>::value;
template <class Ours, class Theirs>
struct Agreement;
template <class... Ours, class Result, class... Theirs>
struct Agreement<Status (*)(Ours...), Result (*)(Theirs...)> {
  static constexpr bool HOLDS =
      (IS_PASSED_ALIKE<Status, Result> && ... && IS_PASSED_ALIKE<Ours, Theirs>);
};
#define CHECK(name, ...) \
  static_assert(Agreement<decltype(Functions::name), decltype(&cublasLt##name)>::HOLDS, #name);
EACH_FUNCTION(CHECK)
#undef CHECK
static_assert(CUBLAS_STATUS_SUCCESS == 0 && TRANSPOSED == CUBLAS_OP_T);
static_assert(COMPUTE_FLOAT32 == CUBLAS_COMPUTE_32F && COMPUTE_INT32 == CUBLAS_COMPUTE_32I);
static_assert(TRANSPOSE_A == CUBLASLT_MATMUL_DESC_TRANSA);
static_assert(MOST_WORKSPACE == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
static_assert(ALIGNMENT_OF_C == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
static_assert(ALIGNMENT_OF_D == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
static_assert(int(DATA_FLOAT32) == CUDA_R_32F && int(DATA_FLOAT16) == CUDA_R_16F &&
              int(DATA_BFLOAT16) == CUDA_R_16BF && int(DATA_INT8) == CUDA_R_8I &&
              int(DATA_INT32) == CUDA_R_32I);
static_assert(sizeof(Algorithm) == sizeof(cublasLtMatmulAlgo_t) &&
              sizeof(Suggestion) == sizeof(cublasLtMatmulHeuristicResult_t) &&
              offsetof(Suggestion, status) == offsetof(cublasLtMatmulHeuristicResult_t, state));
#endif

class Owned {
 public:
  explicit Owned(Status (*destroy)(Object)) : destroy_(destroy) {}
  Owned(const Owned &) = delete;
  ~Owned() {
    if (object) destroy_(object);
  }

  Object object = nullptr;

 private:
  Status (*destroy_)(Object);
};

class CublasLt : public Blas {
 public:
  explicit CublasLt(const Functions &functions)
      : lt_(functions), handle_(lt_.Destroy), preference_(lt_.MatmulPreferenceDestroy) {}

  bool open(tolka_session &session) {
    stream_ = session.queue.stream;
    if (lt_.Create(&handle_.object) || lt_.MatmulPreferenceCreate(&preference_.object))
      return false;
    // The sizes that NVIDIA recommends. With none, the library still has slower kernels.
    workspace_.reserve(session.model->device.capability >= 90 ? 32 << 20 : 4 << 20);
    return prefer(MOST_WORKSPACE, uint64_t(workspace_.size())) &&
           prefer(ALIGNMENT_OF_C, uint32_t(16)) && prefer(ALIGNMENT_OF_D, uint32_t(16));
  }

  bool can_add() const override { return true; }

  // The library keeps its suggestions in a cache of its own.
  bool multiply(const PlainProduct &p) override {
    Owned operation(lt_.MatmulDescDestroy), weights(lt_.MatrixLayoutDestroy),
        rows(lt_.MatrixLayoutDestroy), sums(lt_.MatrixLayoutDestroy);
    DataType type = data_type(p.encoding), total = sum_type(p.encoding);
    int compute = total == DATA_INT32 ? COMPUTE_INT32 : COMPUTE_FLOAT32, found = 0;
    const int32_t transposed = TRANSPOSED;
    Suggestion best = {};
    if (lt_.MatmulDescCreate(&operation.object, compute, total) ||
        lt_.MatmulDescSetAttribute(operation.object, TRANSPOSE_A, &transposed, sizeof transposed) ||
        lt_.MatrixLayoutCreate(&weights.object, type, p.depth, p.width, p.depth) ||
        lt_.MatrixLayoutCreate(&rows.object, type, p.depth, p.count, p.depth) ||
        lt_.MatrixLayoutCreate(&sums.object, result_type(p), p.width, p.count, p.stride) ||
        lt_.MatmulAlgoGetHeuristic(handle_.object, operation.object, weights.object, rows.object,
                                   sums.object, sums.object, preference_.object, 1, &best,
                                   &found) ||
        !found || best.status)
      return false;
    return !lt_.Matmul(handle_.object, operation.object, one_or_zero(p.encoding, true), p.weights,
                       weights.object, p.rows, rows.object, one_or_zero(p.encoding, p.addend),
                       p.addend ? p.addend : p.sums, sums.object, p.sums, sums.object,
                       &best.algorithm, workspace_.data(), workspace_.size(), stream_);
  }

 private:
  template <class T>
  bool prefer(int attribute, T value) {
    return !lt_.MatmulPreferenceSetAttribute(preference_.object, attribute, &value, sizeof value);
  }

  Functions lt_;
  Buffer workspace_;
  Owned handle_, preference_;
  GPU(Stream_t) stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Blas> open_cublas_lt(void *library, tolka_session &session) {
  Functions functions;
  if (!functions.find(library)) return nullptr;
  auto blas = std::make_unique<CublasLt>(functions);
  if (!blas->open(session)) return nullptr;
  return blas;
}

}  // namespace tolka
