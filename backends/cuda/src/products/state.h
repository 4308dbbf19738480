// What products keep for as long as a session lives.
#pragma once

#include <map>

#include "blas.h"
#include "product.h"

namespace tolka {

struct ProductState : Attachment {
  std::unique_ptr<Blas> blas;  // Null if there is none.
  bool has_sought_blas = false;
  // Experts' matrices on the device, by the addresses of their rows.
  std::map<std::vector<const char *>, const MatrixPair *> expert_tables;
};

inline ProductState &product_state(tolka_session &session) {
  if (!session.products) session.products = std::make_unique<ProductState>();
  return static_cast<ProductState &>(*session.products);
}

}  // namespace tolka
