#include <string.h>

#include "device.h"
#include "products.h"

namespace tolka {
namespace {

KERNEL(WARP) do_nothing(int) {}

tolka_status count_devices(int *count) {
  *count = 0;
  auto error = GPU(GetDeviceCount)(count);
  if (error == GPU(Success) && *count > 0) return TOLKA_OK;
  if (error == GPU(ErrorInsufficientDriver)) {
    int driver = 0;
    (void)GPU(DriverGetVersion)(&driver);
    if (!driver) return fail(TOLKA_UNAVAILABLE, "no device: no %s driver was found", VENDOR);
    return fail(TOLKA_UNAVAILABLE,
                "no device: the %s driver supports %s %d.%d, which is too old for this build. "
                "Update the driver, or build the backend with an older toolkit.",
                VENDOR, PLATFORM, driver / 1000, driver % 1000 / 10);
  }
  if (error == GPU(Success) || error == GPU(ErrorNoDevice))
    return fail(TOLKA_UNAVAILABLE, "no device: no %s GPU is visible", VENDOR);
  return fail(TOLKA_UNAVAILABLE, "no device: %s cannot start: %s", PLATFORM,
              GPU(GetErrorString)(error));
}

tolka_status find_device(int32_t index, Device *device) {
  int count;
  TRY(count_devices(&count));
  REQUIRE(index >= 0 && index < count, "Invalid GPU device index %d: the last is %d", index,
          count - 1);
  TRY_GPU(read_properties(index, device));
  if (device->capability >= OLDEST_CAPABILITY) return TOLKA_OK;
  return fail(TOLKA_UNAVAILABLE, "no device: %s is %s, and sm_%d or later is needed", device->name,
              device->architecture, OLDEST_CAPABILITY);
}

}  // namespace

tolka_status probe(tolka_capabilities *capabilities) {
  static thread_local Device device;
  int count;
  TRY(count_devices(&count));
  // An old card for the display does not rule out the others.
  tolka_status status = find_device(0, &device);
  for (int index = 1; status != TOLKA_OK && index < count; index++)
    status = find_device(index, &device);
  *capabilities = {device.architecture, device.name, count};
  return status;
}

tolka_status describe_device(int32_t index, tolka_gpu_device *result) {
  Device device;
  TRY(find_device(index, &device));
  DeviceScope scope;
  TRY(scope.enter(index));
  GPU(FuncAttributes) attributes;
  TRY_GPU(GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void *>(do_nothing)));
  size_t free_bytes, total_bytes;
  TRY_GPU(GPU(MemGetInfo)(&free_bytes, &total_bytes));
  TRY_GPU(GPU(DriverGetVersion)(&result->driver_version));
  memcpy(result->name, device.name, sizeof result->name);
  memcpy(result->architecture, device.architecture, sizeof result->architecture);
  result->paths = TOLKA_PATH_FEW_ROWS | TOLKA_PATH_SPLIT_KEYS | TOLKA_PATH_GRAPHS;
  if (device.tensor_cores) result->paths |= TOLKA_PATH_TENSOR_CORES | TOLKA_PATH_FLASH_ATTENTION;
  if (device.overlaps_kernels) result->paths |= TOLKA_PATH_OVERLAP;
  if (has_blas()) result->paths |= TOLKA_PATH_BLAS;
  result->multiprocessors = device.multiprocessors;
  result->total_bytes = int64_t(total_bytes);
  result->free_bytes = int64_t(free_bytes);
  return TOLKA_OK;
}

tolka_status create_model(int32_t device_index, tolka_model **result) {
  auto model = std::make_unique<tolka_model>();
  TRY(find_device(device_index, &model->device));
  model->device_index = device_index;
  *result = model.release();
  return TOLKA_OK;
}

tolka_status move_model(tolka_model &model, bool to_host) {
  if (to_host) return model.memory.move_to_host();
  Relocation moved;
  TRY(model.memory.move_back(&moved));
  for (auto &weight : model.weights) weight->relocate(moved);
  return TOLKA_OK;
}

tolka_status DeviceScope::enter(int32_t index) {
  int current = -1;
  if (thread_has_device()) TRY_GPU(GPU(GetDevice)(&current));
  if (current == index) return TOLKA_OK;
  TRY_GPU(GPU(SetDevice)(index));
  previous_ = current;
  return TOLKA_OK;
}

DeviceScope::~DeviceScope() {
  if (previous_ >= 0) (void)GPU(SetDevice)(previous_);
}

}  // namespace tolka
