// Products by hipBLAS, of ROCm 6 or later. Its matrices are column-major, so it computes the
// transposed sums as weightsᵀ times rows.
#include "blas.h"

#if defined(__HIP__) && HIP_VERSION_MAJOR >= 6 && __has_include(<hipblas/hipblas.h>)
#include <hipblas/hipblas.h>
#define HAS_HIPBLAS_HEADER
#endif

namespace tolka {
namespace {

using Status = int;

constexpr int AS_IT_IS = 111, TRANSPOSED = 112, DEFAULT_ALGORITHM = 160, NO_ATOMICS = 0;
constexpr int COMPUTE_FLOAT32 = 2, COMPUTE_INT32 = 9;

#ifdef HAS_HIPBLAS_HEADER
static_assert(HIPBLAS_STATUS_SUCCESS == 0 && AS_IT_IS == HIPBLAS_OP_N &&
              TRANSPOSED == HIPBLAS_OP_T);
static_assert(DEFAULT_ALGORITHM == HIPBLAS_GEMM_DEFAULT &&
              NO_ATOMICS == HIPBLAS_ATOMICS_NOT_ALLOWED);
static_assert(COMPUTE_FLOAT32 == HIPBLAS_COMPUTE_32F && COMPUTE_INT32 == HIPBLAS_COMPUTE_32I);
static_assert(int(DATA_FLOAT32) == HIP_R_32F && int(DATA_FLOAT16) == HIP_R_16F &&
              int(DATA_BFLOAT16) == HIP_R_16BF && int(DATA_INT8) == HIP_R_8I &&
              int(DATA_INT32) == HIP_R_32I);
#endif

class Hipblas : public Blas {
 public:
  ~Hipblas() override {
    if (handle_) destroy_(handle_);
  }

  bool open(void *library, GPU(Stream_t) stream) {
    Status (*create)(void **), (*set_stream)(void *, GPU(Stream_t)), (*set_atomics)(void *, int);
    // In ROCm 6 the plain name still has the types of ROCm 5.
    return (find_function(library, "hipblasGemmEx_v2", gemm_) ||
            find_function(library, "hipblasGemmEx", gemm_)) &&
           find_function(library, "hipblasCreate", create) &&
           find_function(library, "hipblasDestroy", destroy_) &&
           find_function(library, "hipblasSetStream", set_stream) &&
           find_function(library, "hipblasSetAtomicsMode", set_atomics) && !create(&handle_) &&
           !set_stream(handle_, stream) && !set_atomics(handle_, NO_ATOMICS);
  }

  bool can_add() const override { return false; }

  bool multiply(const PlainProduct &p) override {
    DataType type = data_type(p.encoding), total = sum_type(p.encoding);
    return !gemm_(handle_, TRANSPOSED, AS_IT_IS, p.width, p.count, p.depth,
                  one_or_zero(p.encoding, true), p.weights, type, p.depth, p.rows, type, p.depth,
                  one_or_zero(p.encoding, false), p.sums, result_type(p), p.stride,
                  total == DATA_INT32 ? COMPUTE_INT32 : COMPUTE_FLOAT32, DEFAULT_ALGORITHM);
  }

 private:
  void *handle_ = nullptr;
  Status (*destroy_)(void *) = nullptr;
  Status (*gemm_)(void *, int, int, int, int, int, const void *, const void *, DataType, int,
                  const void *, DataType, int, const void *, void *, DataType, int, int,
                  int) = nullptr;
};

}  // namespace

std::unique_ptr<Blas> open_hipblas(void *library, tolka_session &session) {
  auto blas = std::make_unique<Hipblas>();
  if (!blas->open(library, session.queue.stream)) return nullptr;
  return blas;
}

}  // namespace tolka
