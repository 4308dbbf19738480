/* A compiled program, and how its ops reach their operands. */
#ifndef TOLKA_STEP_H
#define TOLKA_STEP_H

#include "session.h"
#include "tolka_extension.h"

/* An operand in this run. One that is absent, or of the wrong type, has -1 rows and no columns. */
typedef struct {
  union {
    float *floats;
    int32_t *ints;
  };
  int32_t rows, width;
  int64_t stride;
} view;

/* The rows that ops see, out of `all_rows`. Values that last no longer than their chain lie in
 * `memory`, if there is any. See chain.h. */
typedef struct {
  int32_t first_row, rows, all_rows;
  float *memory;
} band;

struct tolka_step {
  const tolka_program *program;
  const tolka_custom *const *customs; /* Per op, or NULL. */
  view *values;
  int32_t *row_counts;   /* Per row set. */
  size_t *regions;       /* Each one's size, and then its offset. */
  struct chain *chains;  /* Per op, the one that starts there. */
  int64_t *band_offsets; /* Per value, in floats for each row of a band; or -1. */
  band band;             /* With no rows unless this is a band's copy of the step. */
};

tolka_status compile_step(tolka_session *session, const tolka_program *program,
                          const tolka_custom *const *customs, tolka_step **step);
void destroy_step(tolka_step *step);
tolka_status run_step(tolka_session *session, tolka_step *step, const tolka_buffer *buffers,
                      double *seconds);
/* `seconds`, unless NULL, has an entry for each op of the program. */
tolka_status run_ops(tolka_session *session, const tolka_step *step, int32_t first, int32_t end,
                     double *seconds);

static inline int64_t arena_stride(int32_t width) {
  return width < 16 ? width : padded_floats(width);
}

view floats_in(const tolka_step *step, tolka_operand operand);
view ints_in(const tolka_step *step, tolka_operand operand);

/* Of either type. */
static inline view numbers_in(const tolka_step *step, tolka_operand operand) {
  view floats = floats_in(step, operand);
  return floats.rows < 0 ? ints_in(step, operand) : floats;
}

static inline float *row_of(view matrix, int64_t row) {
  return matrix.floats + row * matrix.stride;
}
static inline int32_t *int_row_of(view matrix, int64_t row) {
  return matrix.ints + row * matrix.stride;
}
static inline bool has_shape(view matrix, int32_t rows, int64_t width) {
  return rows >= 0 && matrix.rows == rows && matrix.width == width;
}
static inline bool same_shape(view a, view b) { return has_shape(a, b.rows, b.width); }

#define REQUIRE_SHAPES(condition) \
  REQUIRE(condition, "Invalid program: the operands of %s do not fit together", __func__)

tolka_status check_indices(view indices, int32_t lowest, int64_t limit);
/* Offsets start at 0, never fall, and end at `total`. */
tolka_status check_offsets(view offsets, int32_t total);

#endif
