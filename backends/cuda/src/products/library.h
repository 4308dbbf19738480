// Large products by a BLAS library, which gives raw sums. A pass of ours turns them into results.
#pragma once

#include "product.h"

namespace tolka {

// In whole quads. Those of the weight may be the output itself.
struct RawSums {
  void *data;
  int64_t stride;
};

// A product whose output is not written yet.
struct Unfinished {
  Product product;
  RawSums sums, gate_sums;  // There is nothing to finish while `sums.data` is null.
  const float *row_scales;
  bool is_private, is_narrow;  // Narrow sums are bfloat16.
};

// If `unfinished` is the product that gives these rows, they come straight from its sums. It is
// this product afterwards. `is_done` stays false if there is no library, or if that refuses.
tolka_status multiply_by_library(tolka_session &session, const Product &product, bool is_private,
                                 Unfinished &unfinished, bool *is_done);
tolka_status finish_product(tolka_session &session, Unfinished &unfinished);

}  // namespace tolka
