// The library's exported symbols. No exception and no change of device gets past here.
#include "device.h"
#include "ops/collective.h"
#include "ops/states.h"
#include "products.h"
#include "step.h"

namespace tolka {
namespace {

template <class Function>
tolka_status guarded(Function function) {
  try {
    return function();
  } catch (const std::exception &) {  // The containers throw only for lack of memory.
    return fail(TOLKA_OUT_OF_MEMORY, "The host is out of memory");
  }
}

template <class Function>
tolka_status on_device(int32_t index, Function function) {
  DeviceScope scope;
  TRY(scope.enter(index));
  return guarded(function);
}

template <class Owner>
void destroy(Owner *owner) {
  DeviceScope scope;
  (void)scope.enter(owner->device_index);
  delete owner;
}

template <class Function>
tolka_status while_loading(tolka_session *session, Function function) {
  return on_device(session->device_index, [&] {
    session->scratch.rewind();
    tolka_status status = function();
    TRY_GPU(GPU(StreamSynchronize)(session->queue.stream));
    return status;
  });
}

tolka_backend backend_table() {
  tolka_backend table = {};
  table.abi_version = TOLKA_ABI_VERSION;
  table.last_error = last_error;
  table.probe = probe;
  table.create_model = [](int32_t index, tolka_model **model) {
    return guarded([&] { return create_model(index, model); });
  };
  table.destroy_model = destroy<tolka_model>;
  table.create_session = [](tolka_model *model, int32_t, tolka_session **session) {
    return on_device(model->device_index, [&] { return create_session(*model, session); });
  };
  table.destroy_session = destroy<tolka_session>;
  table.create_weight = [](tolka_session *session, const tolka_weight_layout *layout,
                           const tolka_packed *packed, tolka_weight **weight) {
    REQUIRE(!packed, "A GPU cannot use packed weights in the host's memory");
    return while_loading(session, [&] { return create_weight(*session, *layout, weight); });
  };
  table.write_weight = [](tolka_session *session, tolka_weight *weight, const tolka_block *block) {
    return while_loading(session, [&] { return write_weight(*session, *weight, *block); });
  };
  table.reserve = [](tolka_session *session, int32_t cache, int32_t width, tolka_encoding encoding,
                     int32_t pages) {
    return on_device(session->device_index,
                     [&] { return reserve_cache(*session, cache, width, encoding, pages); });
  };
  table.compile = [](tolka_session *, const tolka_program *program, tolka_step **step) {
    return guarded([&] { return compile_step(*program, nullptr, step); });
  };
  table.destroy_step = destroy_step;
  table.run = [](tolka_session *session, tolka_step *step, const tolka_buffer *buffers,
                 double *seconds) {
    return on_device(session->device_index,
                     [&] { return run_step(*session, *step, buffers, seconds); });
  };
  table.create_group_id = create_group_id;
  table.join_group = [](tolka_session *session, const tolka_group_id *id, int32_t rank,
                        int32_t size) {
    return on_device(session->device_index, [&] { return join_group(*session, *id, rank, size); });
  };
  return table;
}

tolka_extension extension_table() {
  tolka_extension table = {};
  table.size = sizeof table;
  table.supports = supports_op;
  table.compile = [](tolka_session *, const tolka_program *program,
                     const tolka_custom *const *customs, tolka_step **step) {
    return guarded([&] { return compile_step(*program, customs, step); });
  };
  table.reserve_states = [](tolka_session *session, int32_t cache, int32_t width, int32_t slots) {
    return on_device(session->device_index,
                     [&] { return reserve_states(*session, cache, width, slots); });
  };
  return table;
}

tolka_gpu gpu_table() {
  tolka_gpu table = {};
  table.abi_version = TOLKA_GPU_ABI_VERSION;
  table.describe = [](int32_t index, tolka_gpu_device *device) {
    return guarded([&] { return describe_device(index, device); });
  };
  table.configure = [](tolka_model *model, tolka_encoding arithmetic, int32_t paths) {
    model->arithmetic = arithmetic;
    model->paths = paths;
  };
  table.taken_paths = [](const tolka_model *model) { return model->taken_paths.load(); };
  table.move_model = [](tolka_model *model, int32_t to_host) {
    return on_device(model->device_index, [&] { return move_model(*model, to_host); });
  };
  table.allocate = [](int32_t index, int64_t bytes, void **memory) {
    REQUIRE(bytes >= 0, "An array cannot have %lld bytes", (long long)bytes);
    return on_device(index, [&] { return status_of(GPU(Malloc)(memory, most(bytes, 1))); });
  };
  table.release = [](int32_t index, void *memory) {
    on_device(index, [&] { return status_of(GPU(Free)(memory)); });
  };
  table.copy = [](int32_t index, void *to, const void *from, int64_t bytes) {
    REQUIRE(bytes >= 0, "An array cannot have %lld bytes", (long long)bytes);
    return on_device(index, [&] {
      TRY_GPU(GPU(DeviceSynchronize)());
      if (bytes) TRY_GPU(GPU(Memcpy)(to, from, bytes, GPU(MemcpyDefault)));
      return status_of(GPU(DeviceSynchronize)());
    });
  };
  table.locate = [](const void *memory, int32_t *index) {
    *index = device_holding(memory);
    (void)GPU(GetLastError)();
    REQUIRE(*index >= 0, "The memory is not on a GPU");
    return TOLKA_OK;
  };
  return table;
}

}  // namespace
}  // namespace tolka

const tolka_backend *tolka_backend_table(void) {
  static const tolka_backend table = tolka::backend_table();
  return &table;
}

const tolka_extension *tolka_extension_table(void) {
  static const tolka_extension table = tolka::extension_table();
  return &table;
}

const tolka_gpu *tolka_gpu_table(void) {
  static const tolka_gpu table = tolka::gpu_table();
  return &table;
}
