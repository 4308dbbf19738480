// Hand an op to the host. A step that has one is never replayed, so this may use true row counts.
#include "ops.h"

namespace tolka {

static tolka_operand operand_at(const tolka_callback &op, int32_t index) {
  return index < op.arguments.count ? op.arguments.items[index] : op.output;
}

static Shape shape_of(const Run &run, tolka_operand operand) {
  Shape floats = run.float_shape(operand);
  return floats.exists() ? floats : run.int_shape(operand);
}

static size_t bytes_of(const tolka_buffer &buffer) {
  return buffer.rows ? 4 * ((buffer.rows - 1) * buffer.stride + buffer.width) : 0;
}

tolka_status check_callback(Run &run, const tolka_callback &op) {
  REQUIRE_SHAPES("Callback", op.function && op.arguments.count > 0 && !op.output.column);
  for (int32_t i = 0; i <= op.arguments.count; i++)
    REQUIRE_SHAPES("Callback", shape_of(run, operand_at(op, i)).exists());
  return TOLKA_OK;
}

tolka_status queue_callback(const Run &run, const tolka_callback &op) {
  GPU(Stream_t) stream = run.session().queue.stream;
  int32_t count = op.arguments.count;
  std::vector<tolka_buffer> buffers;
  std::vector<std::vector<float>> copies(count + 1);
  void *on_device = nullptr;
  tolka_status status = TOLKA_OK;
  for (int32_t i = 0; i <= count && !status; i++) {
    Shape shape = shape_of(run, operand_at(op, i));
    Floats floats = run.floats(operand_at(op, i));
    Ints ints = run.ints(operand_at(op, i));
    on_device = floats.data ? static_cast<void *>(floats.data) : ints.data;
    tolka_buffer buffer = {nullptr, shape.rows, shape.width, most(floats.stride, ints.stride)};
    copies[i].resize(bytes_of(buffer) / 4 + 1);
    buffer.data = copies[i].data();
    buffers.push_back(buffer);
    if (i < count)
      status = status_of(GPU(MemcpyAsync)(buffer.data, on_device, bytes_of(buffer),
                                          GPU(MemcpyDeviceToHost), stream));
  }
  TRY_GPU(GPU(StreamSynchronize)(stream));
  TRY(status);
  if (op.function(buffers.data())) return fail(TOLKA_CALLBACK_FAILED, "A callback failed");
  TRY_GPU(GPU(MemcpyAsync)(on_device, buffers[count].data, bytes_of(buffers[count]),
                           GPU(MemcpyHostToDevice), stream));
  return status_of(GPU(StreamSynchronize)(stream));
}

}  // namespace tolka
