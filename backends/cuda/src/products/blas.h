// A vendor's BLAS library. It is loaded when it is first needed and never linked, so its few
// declarations are repeated here, and one build works with or without it.
#pragma once

#include <dlfcn.h>

#include <memory>

#include "session.h"

namespace tolka {

// sums[r][c] = addend[r][c] + the dot product of rows[r] and weights[c].
struct PlainProduct {
  tolka_encoding encoding;     // Of both sides. Sums are int32 for int8, and otherwise float32.
  const void *weights, *rows;  // Without gaps, and aligned to 256 bytes.
  const float *addend;         // Or null. It has the same stride as the sums.
  void *sums;                  // Each row of these two is aligned to 16 bytes.
  int32_t width, count, depth, stride;
  bool is_narrow;  // The sums of bfloat16 are rounded to that type.
};

class Blas {
 public:
  virtual ~Blas() = default;
  // Whether a product may have an addend.
  virtual bool can_add() const = 0;
  // Queue the product on the session's stream, or return false.
  virtual bool multiply(const PlainProduct &product) = 0;
};

// Null unless `library` is that one, and works.
std::unique_ptr<Blas> open_cublas_lt(void *library, tolka_session &session);
std::unique_ptr<Blas> open_hipblas(void *library, tolka_session &session);

template <class Function>
bool find_function(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function;
}

// cudaDataType, whose values hipDataType shares.
enum DataType : int {
  DATA_FLOAT32 = 0,
  DATA_FLOAT16 = 2,
  DATA_INT8 = 3,
  DATA_INT32 = 10,
  DATA_BFLOAT16 = 14
};

inline DataType data_type(tolka_encoding encoding) {
  return encoding == TOLKA_FLOAT16    ? DATA_FLOAT16
         : encoding == TOLKA_BFLOAT16 ? DATA_BFLOAT16
         : encoding == TOLKA_INT8     ? DATA_INT8
                                      : DATA_FLOAT32;
}

inline DataType sum_type(tolka_encoding encoding) {
  return encoding == TOLKA_INT8 ? DATA_INT32 : DATA_FLOAT32;
}

inline DataType result_type(const PlainProduct &product) {
  return product.is_narrow ? DATA_BFLOAT16 : sum_type(product.encoding);
}

// For alpha and beta, which have the type of the sums. Zero has the same bits in both.
inline const void *one_or_zero(tolka_encoding encoding, bool is_one) {
  static const float FLOAT_ONE = 1;
  static const int32_t INT_ONE = 1, ZERO = 0;
  if (!is_one) return &ZERO;
  return encoding == TOLKA_INT8 ? static_cast<const void *>(&INT_ONE) : &FLOAT_ONE;
}

}  // namespace tolka
