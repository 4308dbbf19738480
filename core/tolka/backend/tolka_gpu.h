/* What a GPU backend's library exports beside `tolka_backend.h`, which is included first.
 *
 * This is private to Tolka's own GPU backends. Failed calls leave their reason in the backend's
 * `last_error`. Python parses this file too, so it holds only declarations. */
#ifndef TOLKA_GPU_H
#define TOLKA_GPU_H

enum { TOLKA_GPU_ABI_VERSION = 1 };

/* Each fast path can be switched off, and then plainer kernels do its work. */
enum {
  TOLKA_PATH_FEW_ROWS = 1,
  TOLKA_PATH_TENSOR_CORES = 2,
  TOLKA_PATH_BLAS = 4,
  TOLKA_PATH_FLASH_ATTENTION = 8,
  TOLKA_PATH_SPLIT_KEYS = 16,
  TOLKA_PATH_GRAPHS = 32,
  TOLKA_PATH_OVERLAP = 64
};

typedef struct {
  char name[256];
  char architecture[32]; /* As the compiler calls it: sm_90, gfx90a. */
  int32_t driver_version, multiprocessors;
  int32_t paths; /* The fast paths that this device, build and installed libraries allow. */
  int64_t total_bytes, free_bytes;
} tolka_gpu_device;

typedef struct {
  int32_t abi_version;
  /* TOLKA_UNAVAILABLE if the library has no code for this device. */
  tolka_status (*describe)(int32_t device_index, tolka_gpu_device *device);

  /* Before the model's first weight or session. `arithmetic` is the float type that activations
   * may be rounded to on their way into tensor cores. */
  void (*configure)(tolka_model *model, tolka_encoding arithmetic, int32_t paths);
  /* Those that the model's sessions have taken so far. */
  int32_t (*taken_paths)(const tolka_model *model);
  /* Move the weights to the host's memory, or back. The model has no session meanwhile, and stays
   * as it was if this fails. */
  tolka_status (*move_model)(tolka_model *model, int32_t to_host);

  /* Memory for arrays that users hold. These leave the thread's current device as it was. */
  tolka_status (*allocate)(int32_t device_index, int64_t bytes, void **memory);
  void (*release)(int32_t device_index, void *memory);
  /* Either side may be the host's. It waits for the device's work, on every stream, before and
   * after. */
  tolka_status (*copy)(int32_t device_index, void *to, const void *from, int64_t bytes);
  /* The device that holds this memory. TOLKA_INVALID_ARGUMENT if none does. */
  tolka_status (*locate)(const void *memory, int32_t *device_index);
} tolka_gpu;

const tolka_gpu *tolka_gpu_table(void);

#endif
