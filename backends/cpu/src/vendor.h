/* Matrices that a vendor's library multiplies. */
#ifndef TOLKA_CPU_VENDOR_H
#define TOLKA_CPU_VENDOR_H

#include "session.h"
#include "tolka_vendor.h"

typedef struct vendor_matrix {
  const struct tolka_product *product;
  struct vendor_matrix *older; /* The model's list of them. */
  int32_t panel_width, panel_count;
  void **panels;
  float *scales; /* Of an int8 matrix, per output, as are the sums of its weights. */
  int32_t *sums;
} vendor_matrix;

tolka_status delegate_weight(tolka_session *session, tolka_weight *weight,
                             const struct tolka_product *product, int32_t is_looked_up);
void release_vendor_matrices(tolka_model *model);

enum { UNSIGNED_ZERO = 128 };

static inline void make_unsigned(char *row, int32_t count) {
  for (int32_t i = 0; i < count; i++) row[i] = (char)(row[i] ^ UNSIGNED_ZERO);
}

/* int8 `rows` have been made unsigned. Returns false on failure. */
bool multiply_by_vendor(tile output, packed_rows rows, const tolka_weight *matrix, int32_t panel);

static inline int32_t vendor_panel_width(const tolka_weight *matrix) {
  return matrix->vendor ? matrix->vendor->panel_width : 0;
}

#endif
