#include <dlfcn.h>

#include "collective.h"
#include "ops.h"

namespace tolka {
namespace {

// Declared here, so that the build needs no NCCL. These have not changed since NCCL 2.4.
constexpr int NCCL_FLOAT32 = 7, NCCL_SUM = 0;

struct Library {
  int (*get_unique_id)(tolka_group_id *id);
  int (*init_rank)(void **communicator, int size, tolka_group_id id, int rank);
  int (*all_reduce)(const void *from, void *to, size_t count, int type, int operation,
                    void *communicator, GPU(Stream_t) stream);
  int (*abort)(void *communicator);
  const char *(*describe)(int result);

  tolka_status check(int result) const {
    if (!result) return TOLKA_OK;
    return fail(TOLKA_UNAVAILABLE, "%s failed: %s. Set NCCL_DEBUG=WARN to see why.",
                COLLECTIVE_LIBRARY, describe(result));
  }
};

template <class Function>
bool find(void *handle, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  return function;
}

// It stays loaded, since it has threads of its own.
tolka_status load(Library *library) {
  void *handle = dlopen(COLLECTIVE_LIBRARY, RTLD_NOW);
  if (handle && find(handle, "ncclGetUniqueId", library->get_unique_id) &&
      find(handle, "ncclCommInitRank", library->init_rank) &&
      find(handle, "ncclAllReduce", library->all_reduce) &&
      find(handle, "ncclCommAbort", library->abort) &&
      find(handle, "ncclGetErrorString", library->describe))
    return TOLKA_OK;
  return fail(TOLKA_UNAVAILABLE, "Tensor parallelism on GPUs needs %s. Install %s. (%s)",
              COLLECTIVE_LIBRARY, COLLECTIVE_PACKAGE, dlerror());
}

struct Group : Attachment {
  // Unlike ncclCommDestroy, this waits for no other rank.
  ~Group() override {
    if (communicator) library.abort(communicator);
  }

  Library library = {};
  void *communicator = nullptr;
};

}  // namespace

tolka_status create_group_id(tolka_group_id *id) {
  Library library;
  TRY(load(&library));
  return library.check(library.get_unique_id(id));
}

tolka_status join_group(tolka_session &session, const tolka_group_id &id, int32_t rank,
                        int32_t size) {
  REQUIRE(!session.collective, "The session has joined a group already");
  REQUIRE(rank >= 0 && rank < size, "A group of %d has no rank %d", size, rank);
  auto group = std::make_unique<Group>();
  TRY(load(&group->library));
  void *communicator = nullptr;
  TRY(group->library.check(group->library.init_rank(&communicator, size, id, rank)));
  group->communicator = communicator;
  session.collective = std::move(group);
  return TOLKA_OK;
}

tolka_status check_all_reduce(Run &run, const tolka_all_reduce &op) {
  REQUIRE(run.session().collective, "The program sums over ranks, but the session joined no group");
  Shape x = run.float_shape(op.x);
  REQUIRE_SHAPES("AllReduce", run.float_shape(op.output).is(x) &&
                                  run.float_shape({op.x.value, 0, 0}).is(x) &&
                                  run.float_shape({op.output.value, 0, 0}).is(x));
  return TOLKA_OK;
}

// Whole values of one width have one stride. Their padding is summed too.
tolka_status queue_all_reduce(const Run &run, const tolka_all_reduce &op) {
  const Group &group = static_cast<const Group &>(*run.session().collective);
  Floats x = run.floats(op.x);
  if (!x.capacity) return TOLKA_OK;
  float *output = run.floats(op.output).data;
  Queue &queue = run.session().queue;
  return queue.call([=, &group, stream = queue.stream] {
    return group.library.check(group.library.all_reduce(
        x.data, output, x.capacity * x.stride, NCCL_FLOAT32, NCCL_SUM, group.communicator, stream));
  });
}

}  // namespace tolka
