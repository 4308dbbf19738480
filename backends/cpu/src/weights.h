/* Packing weights as they stream in, and reading a packed row back. */
#ifndef TOLKA_WEIGHTS_H
#define TOLKA_WEIGHTS_H

#include "session.h"

tolka_status create_weight(tolka_session *session, const tolka_weight_layout *layout,
                           const tolka_packed *packed, tolka_weight **weight);
tolka_packed export_weight(const tolka_weight *weight);
tolka_status write_weight(tolka_session *session, tolka_weight *weight, const tolka_block *block);

/* `work` has room for twice `matrix->depth` floats. */
void unpack_row(const kernel_table *kernels, float *output, const tolka_weight *matrix, int32_t row,
                float scale, float *work);

/* A row's `matrix->depth` items as they are encoded, which is not int4. int8 comes out signed. */
void read_encoded_row(const kernel_table *kernels, char *output, const tolka_weight *matrix,
                      int32_t row);

static inline bool is_matrix(const tolka_weight *weight, int32_t rows, int32_t columns) {
  return weight && weight->layout.packed && weight->layout.rows == rows &&
         weight->layout.columns == columns;
}

static inline bool is_array(const tolka_weight *weight, int32_t rows, int32_t columns) {
  return weight && !weight->layout.packed && weight->layout.rows == rows &&
         weight->layout.columns == columns;
}

static inline bool is_vector_or_absent(const tolka_weight *weight, int32_t count) {
  return !weight || is_array(weight, count, 1);
}

static inline const float *floats_of(const tolka_weight *array) {
  return array ? (const float *)array->data : NULL;
}

#endif
