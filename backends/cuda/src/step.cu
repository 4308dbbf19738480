#include <string.h>

#include "operands.h"
#include "ops/heads.h"
#include "ops/matrices.h"
#include "step.h"

namespace tolka {

// Consecutive ops that are launched together.
struct Stage {
  int32_t first, count;
  // Both are empty for a single op of another kind.
  std::vector<HeadChain> chains;
  std::vector<ChainedLinear> linears;
};

}  // namespace tolka

struct tolka_step {
  const tolka_program &program;
  tolka::Run run;
  int64_t number;  // Unlike an address, it is never used again.
  std::vector<tolka::Stage> stages = {};
  std::vector<tolka::Custom> customs = {};  // For each op.
  std::vector<int64_t> signature = {};
  bool calls_back = false, has_states = false;
};

namespace tolka {
namespace {

#define FOR_SINGLE_OPS(DO)                         \
  DO(EMBED, embed)                                 \
  DO(NORM, norm)                                   \
  DO(ACTIVATE, activate)                           \
  DO(ADD, add)                                     \
  DO(MULTIPLY, multiply)                           \
  DO(CONCATENATE, concatenate)                     \
  DO(GATHER, gather)                               \
  DO(SINUSOID, sinusoid)                           \
  DO(ATTENTION, attention)                         \
  DO(ALIGNMENT, alignment)                         \
  DO(DEPTHWISE_CONVOLUTION, depthwise_convolution) \
  DO(EXPERTS, experts)                             \
  DO(CALLBACK, callback)                           \
  DO(SELECT, select)                               \
  DO(ALL_REDUCE, all_reduce)
#define FOR_ALL_OPS(DO) FOR_SINGLE_OPS(DO) DO(LINEAR, linear) DO(ROTARY, rotary) DO(STORE, store)

tolka_status check_op(tolka_step &step, int32_t index) {
  Run &run = step.run;
  if (const Custom &custom = step.customs[index]; custom.kernel)
    return custom.kernel->check(run, custom);
  const tolka_op &op = step.program.ops[index];
  switch (op.kind) {
#define CHECK(KIND, name) \
  case TOLKA_OP_##KIND: return check_##name(run, op.name);
    FOR_ALL_OPS(CHECK)
  }
  return fail(TOLKA_INVALID_ARGUMENT, "Invalid program: there is no op %d", op.kind);
}

tolka_status queue_stage(const tolka_step &step, const Stage &stage) {
  if (!stage.chains.empty()) return queue_head_chains(step.run, stage.chains);
  step.run.session().scratch.rewind();
  if (!stage.linears.empty()) return queue_linears(step.run, stage.linears);
  if (const Custom &custom = step.customs[stage.first]; custom.kernel)
    return custom.kernel->queue(step.run, custom);
  switch (const tolka_op &op = step.program.ops[stage.first]; op.kind) {
#define QUEUE(KIND, name) \
  case TOLKA_OP_##KIND: return queue_##name(step.run, op.name);
    FOR_SINGLE_OPS(QUEUE)
    default: return fail(TOLKA_INVALID_ARGUMENT, "Op %d has no launch of its own", op.kind);
  }
}

tolka_status queue_stages(const tolka_step &step) {
  for (const Stage &stage : step.stages) TRY(queue_stage(step, stage));
  return TOLKA_OK;
}

struct Event {
  ~Event() {
    if (handle) (void)GPU(EventDestroy)(handle);
  }
  GPU(Event_t) handle = nullptr;
};

// Ops that share a launch share its time evenly.
tolka_status time_stages(const tolka_step &step, double *seconds) {
  GPU(Stream_t) stream = step.run.session().queue.stream;
  std::vector<Event> events(step.stages.size() + 1);
  for (Event &event : events) TRY_GPU(GPU(EventCreate)(&event.handle));
  tolka_status status = status_of(GPU(EventRecord)(events[0].handle, stream));
  for (size_t i = 0; !status && i < step.stages.size(); i++) {
    status = queue_stage(step, step.stages[i]);
    if (!status) status = status_of(GPU(EventRecord)(events[i + 1].handle, stream));
  }
  TRY_GPU(GPU(StreamSynchronize)(stream));
  TRY(status);
  for (size_t i = 0; i < step.stages.size(); i++) {
    const Stage &stage = step.stages[i];
    float milliseconds;
    TRY_GPU(GPU(EventElapsedTime)(&milliseconds, events[i].handle, events[i + 1].handle));
    for (int32_t j = 0; j < stage.count; j++)
      seconds[stage.first + j] += milliseconds / 1e3 / stage.count;
  }
  return TOLKA_OK;
}

tolka_status queue_or_replay(tolka_session &session, tolka_step &step) {
  tolka_model &model = *session.model;
  bool may_overlap = model.allows(TOLKA_PATH_OVERLAP), was_replayed;
  if (may_overlap) model.note_taken(TOLKA_PATH_OVERLAP);
  auto fill = [&] { return queue_stages(step); };
  if (!model.allows(TOLKA_PATH_GRAPHS) || step.calls_back || !step.run.is_small())
    return session.queue.run(may_overlap, nullptr, fill);
  step.signature.assign(1, step.number);
  step.run.append_signature(step.signature);
  TRY(session.graphs.queue(step.signature, session.queue, may_overlap, fill, &was_replayed));
  if (was_replayed) model.note_taken(TOLKA_PATH_GRAPHS);
  return TOLKA_OK;
}

tolka_status execute(tolka_session &session, tolka_step &step, double *seconds, bool *has_begun) {
  if (session.scratch.is_fragmented()) {
    session.graphs.clear();
    TRY(session.scratch.consolidate());
  }
  TRY(step.run.lay_out());
  TRY(step.run.upload());
  *has_begun = true;
  TRY(seconds ? time_stages(step, seconds) : queue_or_replay(session, step));
  return step.run.download();
}

}  // namespace

int32_t supports_op(const char *name) {
#define NAME(KIND, member) #member,
  for (const char *fixed : {FOR_ALL_OPS(NAME)})
    if (!strcmp(name, fixed)) return true;
  return find_kernel(name) != nullptr;
}

tolka_status compile_step(const tolka_program &program, const tolka_custom *const *customs,
                          tolka_step **result) {
  static std::atomic<int64_t> steps;
  REQUIRE(program.bound_count >= 0 && program.bound_count <= program.value_count &&
              program.row_set_count >= 0 && program.region_count >= 0,
          "Invalid program: its counts do not fit together");
  for (int32_t i = 0; i < program.value_count; i++) {
    const tolka_value &value = program.values[i];
    bool is_placed = value.width > 0 && value.region >= 0 && value.region < program.region_count;
    REQUIRE(value.row_set >= 0 && value.row_set < program.row_set_count &&
                (i < program.bound_count || is_placed),
            "Invalid program: value %d has no place", i + 1);
  }
  std::vector<Run::Value> values(program.value_count);
  std::vector<int32_t> readers(program.value_count);
  for (int32_t i = 0; i < program.op_count; i++) {
    Operands operands = operands_of(program.ops[i]);
    for (auto *list : {&operands.writes, &operands.reads})
      for (tolka_operand operand : *list) {
        if (!operand.value) continue;
        REQUIRE(operand.value > 0 && operand.value <= program.value_count,
                "Invalid program: there is no value %d", operand.value);
        Run::Value &value = values[operand.value - 1];
        (list == &operands.writes ? value.is_written : value.is_read_on_device) = true;
        readers[operand.value - 1] += list == &operands.reads;
      }
  }
  std::unique_ptr<tolka_step> step(new tolka_step{program, {program, std::move(values)}, ++steps});
  for (int32_t i = 0; i < program.op_count; i += step->stages.back().count) {
    Stage stage = {i, 1, {}, {}};
    stage.count = most(1, chain_heads(program, readers, i, &stage.chains) +
                              chain_linears(program, readers, i, &stage.linears));
    step->stages.push_back(std::move(stage));
  }
  for (int32_t i = 0; i < program.op_count; i++) {
    Custom &custom = step->customs.emplace_back();
    if (customs && customs[i]) TRY(compile_custom(program.ops[i], *customs[i], &custom));
    step->calls_back |= program.ops[i].kind == TOLKA_OP_CALLBACK && !custom.kernel;
    step->has_states |= custom.state.store > 0;
  }
  *result = step.release();
  return TOLKA_OK;
}

void destroy_step(tolka_step *step) { delete step; }

tolka_status run_step(tolka_session &session, tolka_step &step, const tolka_buffer *buffers,
                      double *seconds) {
  TRY(step.run.bind(session, buffers));
  for (int32_t i = 0; i < step.program.op_count; i++) TRY(check_op(step, i));
  bool had_memory = session.arena.size() || session.scratch.size(), has_begun = false;
  tolka_status status = execute(session, step, seconds, &has_begun);
  // What earlier runs left may be of the wrong sizes. Running again is safe, since it writes the
  // same entries, unless other ranks have gone on, or a state has advanced, here or in a callback.
  bool may_repeat = !session.collective && !((step.calls_back || step.has_states) && has_begun);
  if (status == TOLKA_OUT_OF_MEMORY && had_memory && may_repeat) {
    session.release_working_memory();
    status = execute(session, step, seconds, &has_begun);
  }
  if (status == TOLKA_OUT_OF_MEMORY) session.release_working_memory();
  // Queued work still reads the staging memory, which the next run writes.
  if (status != TOLKA_OK) (void)GPU(StreamSynchronize)(session.queue.stream);
  return status;
}

}  // namespace tolka
