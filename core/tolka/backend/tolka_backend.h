/* The C ABI between Tolka and a native backend.
 *
 * A backend is a shared library that exports `tolka_backend_table`. Its functions check shapes and
 * indices, return a status and never abort. tolka/program/ops.py says what each op computes; the
 * structs here have the same fields. Python parses this file too, so it holds only declarations. */
#ifndef TOLKA_BACKEND_H
#define TOLKA_BACKEND_H

#include <stdint.h>

enum {
  TOLKA_ABI_VERSION = 4,
  TOLKA_PAGE_SLOTS = 16,
  TOLKA_ROTATION_BLOCK = 64,
  TOLKA_INT4_GROUP = 32,
  TOLKA_GROUP_ID_BYTES = 128
};

typedef enum {
  TOLKA_OK,
  TOLKA_INVALID_ARGUMENT,
  TOLKA_OUT_OF_MEMORY,
  TOLKA_UNAVAILABLE,
  TOLKA_NOT_FINITE,
  TOLKA_CALLBACK_FAILED
} tolka_status;

typedef struct tolka_model tolka_model;     /* Weights, shared by sessions. */
typedef struct tolka_weight tolka_weight;   /* Owned by its model. */
typedef struct tolka_session tolka_session; /* One worker's threads, scratch memory and caches. */
typedef struct tolka_step tolka_step;       /* A compiled program. Destroyed before its session. */
struct tolka_product;                       /* A vendor's, from tolka_vendor.h. */

/* Weights */

typedef enum {
  TOLKA_FLOAT32,
  TOLKA_FLOAT16,
  TOLKA_BFLOAT16,
  TOLKA_INT16,
  TOLKA_INT8,
  TOLKA_INT4
} tolka_encoding;

/* How a backend keeps a weight. int16 and int8 matrices have a scale per row, and int8 ones are
 * always rotated by Hadamard blocks. int4 comes only from int4 blocks, and is `rotated` if they
 * are. A weight that is not `packed` is a float32 array for any op to read. */
typedef struct {
  int32_t rows, columns;
  tolka_encoding encoding;
  int32_t packed, rotated;
} tolka_weight_layout;

/* Consecutive rows as a checkpoint stores them. A value is `data * scales[row]`. int4 has the even
 * column in a byte's low half, and a value is `data * scales[row][group] + offsets[row][group]`.
 * Rows that are `rotated` include their padding, and suit only int8 and int4 matrices. */
typedef struct {
  const void *data;
  const float *scales, *offsets; /* Or NULL. */
  tolka_encoding encoding;
  int32_t first_row, rows, columns, rotated;
} tolka_block;

/* A weight in the backend's own form, which only the same build and instruction set can read. */
typedef struct {
  const void *data; /* Aligned to 64 bytes. */
  int64_t bytes;
} tolka_packed;

/* Values */

/* A matrix of float32 or int32. Values of one row set have equally many rows in a run. */
typedef struct {
  int32_t row_set;
  int32_t width; /* 0 where the caller's buffer decides. */
  int32_t is_int;
  int32_t region;  /* Of the arena. Values of one shape that are never live together share one. */
  int32_t last_op; /* The index of the last op that uses it. */
} tolka_value;

/* Some columns of a value. Values count from 1, so a zeroed operand is an absent one. */
typedef struct {
  int32_t value, column, width;
} tolka_operand;

typedef struct {
  void *data;
  int32_t rows, width;
  int64_t stride; /* In elements. */
} tolka_buffer;

/* Ops */

typedef enum {
  TOLKA_IDENTITY,
  TOLKA_RELU,
  TOLKA_GELU,
  TOLKA_GELU_TANH,
  TOLKA_GELU_SIGMOID,
  TOLKA_SILU,
  TOLKA_TANH,
  TOLKA_SIGMOID,
  TOLKA_RELU_SQUARED,
  TOLKA_CLAMP
} tolka_activation;

typedef enum { TOLKA_EDIT_BAN, TOLKA_EDIT_ADD, TOLKA_EDIT_PENALIZE, TOLKA_EDIT_PREFER } tolka_edit;

typedef struct {
  int32_t width; /* 0 where there is no norm. */
  float epsilon;
  int32_t centered;
  const tolka_weight *gain, *bias;
} tolka_normalization;

typedef struct {
  int32_t store; /* The cache's number, from 1; 0 where there is none. */
  int32_t offset, heads, head_width;
  tolka_operand row_offsets, slot_offsets, slots;
  int32_t earlier_heads; /* Of the layers before `offset`. */
} tolka_cache_layer;

typedef struct {
  int32_t count;
  const tolka_weight **items;
} tolka_weight_list;

typedef struct {
  int32_t count;
  tolka_operand *items;
} tolka_operand_list;

typedef struct {
  tolka_operand output, ids, keep;
  const tolka_weight *table;
  float scale;
} tolka_embed;

typedef struct {
  tolka_operand output, x, residual;
  const tolka_weight *weight, *bias, *gate, *gate_bias;
  tolka_normalization norm;
  tolka_activation activation;
} tolka_linear;

typedef struct {
  tolka_operand output, x;
  tolka_normalization norm;
} tolka_norm;

typedef struct {
  tolka_operand output, x;
  tolka_activation activation;
  float input_scale, output_scale;
} tolka_activate;

typedef struct {
  tolka_operand output, a, b;
} tolka_binary;

typedef struct {
  tolka_operand output, x, indices;
} tolka_gather;

typedef struct {
  tolka_operand output, positions, lengths;
  const tolka_weight *frequencies, *long_frequencies;
  float scale;
  int32_t shift, long_above;
} tolka_sinusoid;

typedef struct {
  tolka_operand output, x, angles;
  int32_t head_width, interleaved;
} tolka_rotary;

typedef struct {
  tolka_operand keys, values;
  tolka_cache_layer cache;
} tolka_store;

typedef struct {
  tolka_operand output, queries, keys, values, offsets;
  tolka_cache_layer cache, memory;
  const tolka_weight *slopes, *position_bias, *relative_keys, *relative_values;
  int32_t head_width, causal, window, relative_left;
  float scale, softcap;
  tolka_encoding encoding; /* That of the caches. `keys` and `values` may be rounded to it too. */
} tolka_attention;

typedef struct {
  tolka_operand output, queries;
  tolka_cache_layer memory;
  float scale;
  int32_t first_head, head_count, softmax;
} tolka_alignment;

typedef struct {
  tolka_operand output, x, indices;
  const tolka_weight *weight;
} tolka_depthwise_convolution;

typedef struct {
  tolka_operand output, x, routing;
  tolka_weight_list inputs, gates, outputs;
  tolka_activation activation;
  int32_t active, renormalize;
} tolka_experts;

/* `function` gets host memory: the arguments, then the output. It returns 0 on success. */
typedef struct {
  tolka_operand output;
  tolka_operand_list arguments;
  int32_t (*function)(const tolka_buffer *buffers);
} tolka_callback;

typedef struct {
  tolka_operand logits, edits, amounts, targets, sampling;
  tolka_operand edited_logits, top_ids, top_log_probs, target_log_probs;
  tolka_operand sample_ids, sample_log_probs;
} tolka_select;

/* Both operands are whole values. A backend with `join_group` sums within the group that the
 * session joined. Any other calls `function` with two host buffers, `x` and then `output`, as for a
 * callback. */
typedef struct {
  tolka_operand output, x;
  int32_t (*function)(const tolka_buffer *buffers);
} tolka_all_reduce;

typedef enum {
  TOLKA_OP_EMBED,
  TOLKA_OP_LINEAR,
  TOLKA_OP_NORM,
  TOLKA_OP_ACTIVATE,
  TOLKA_OP_ADD,
  TOLKA_OP_MULTIPLY,
  TOLKA_OP_CONCATENATE,
  TOLKA_OP_GATHER,
  TOLKA_OP_SINUSOID,
  TOLKA_OP_ROTARY,
  TOLKA_OP_STORE,
  TOLKA_OP_ATTENTION,
  TOLKA_OP_ALIGNMENT,
  TOLKA_OP_DEPTHWISE_CONVOLUTION,
  TOLKA_OP_EXPERTS,
  TOLKA_OP_CALLBACK,
  TOLKA_OP_SELECT,
  TOLKA_OP_ALL_REDUCE
} tolka_op_kind;

typedef struct {
  tolka_op_kind kind;
  union {
    tolka_embed embed;
    tolka_linear linear;
    tolka_norm norm;
    tolka_activate activate;
    tolka_binary add, multiply, concatenate;
    tolka_gather gather;
    tolka_sinusoid sinusoid;
    tolka_rotary rotary;
    tolka_store store;
    tolka_attention attention;
    tolka_alignment alignment;
    tolka_depthwise_convolution depthwise_convolution;
    tolka_experts experts;
    tolka_callback callback;
    tolka_select select;
    tolka_all_reduce all_reduce;
  };
} tolka_op;

/* The first `bound_count` values are the inputs and outputs, which live in the caller's buffers.
 * The caller keeps all of this alive and unchanged until it destroys the step. */
typedef struct {
  const tolka_value *values;
  const tolka_op *ops;
  int32_t value_count, bound_count, op_count, row_set_count, region_count;
} tolka_program;

/* The backend */

typedef struct {
  const char *instruction_set, *reason;
  int32_t device_count;
} tolka_capabilities;

/* Names a group of sessions, one in each process, that run shards of one model in step. */
typedef struct {
  char bytes[TOLKA_GROUP_ID_BYTES];
} tolka_group_id;

typedef struct {
  int32_t abi_version;
  /* What went wrong in this thread's last failed call. */
  const char *(*last_error)(void);
  tolka_status (*probe)(tolka_capabilities *capabilities);

  tolka_status (*create_model)(int32_t device_index, tolka_model **model);
  void (*destroy_model)(tolka_model *model);
  tolka_status (*create_session)(tolka_model *model, int32_t threads, tolka_session **session);
  void (*destroy_session)(tolka_session *session);

  /* A model's weights are all written before any step runs, and by one session. A weight made
   * from `packed` memory needs no writing, and uses that memory in place. */
  tolka_status (*create_weight)(tolka_session *session, const tolka_weight_layout *layout,
                                const tolka_packed *packed, tolka_weight **weight);
  /* NULL where weights do not live in host memory. */
  tolka_packed (*export_weight)(const tolka_weight *weight);
  tolka_status (*write_weight)(tolka_session *session, tolka_weight *weight,
                               const tolka_block *block);
  /* Have a vendor multiply a written matrix from now on: in int8 if the matrix is int8, and
   * otherwise in float32. Unless its rows are still looked up, the backend's own form is lost, and
   * so is any `packed` memory that no file backs. NULL where no vendor can extend the backend. */
  tolka_status (*delegate_weight)(tolka_session *session, tolka_weight *weight,
                                  const struct tolka_product *product, int32_t is_looked_up);

  /* Grow a cache, whose slots have `width` numbers, to this many pages. In int16, each head's key
   * and its value have a float32 scale, and so every head counts four numbers more. */
  tolka_status (*reserve)(tolka_session *session, int32_t cache, int32_t width,
                          tolka_encoding encoding, int32_t pages);

  tolka_status (*compile)(tolka_session *session, const tolka_program *program, tolka_step **step);
  void (*destroy_step)(tolka_step *step);
  /* `buffers` has one entry for each bound value. `seconds`, unless NULL, has one for each op, and
   * the op's time is added to it. */
  tolka_status (*run)(tolka_session *session, tolka_step *step, const tolka_buffer *buffers,
                      double *seconds);

  /* Rank 0 makes an id, which the caller hands to the others. Every rank then joins with it, once
   * and before it compiles anything, and waits there for the rest. Destroying the session leaves
   * the group without waiting. Both are NULL where values live in host memory. */
  tolka_status (*create_group_id)(tolka_group_id *id);
  tolka_status (*join_group)(tolka_session *session, const tolka_group_id *id, int32_t rank,
                             int32_t size);
} tolka_backend;

const tolka_backend *tolka_backend_table(void);

#endif
