#include <map>

#include "states.h"

namespace tolka {
namespace {

struct Pool {
  int32_t width = 0;
  std::vector<float *> slots;
};

struct Pools : Attachment {
  std::map<int32_t, Pool> by_cache;
};

Pool &pool_of(tolka_session &session, int32_t cache) {
  if (!session.states) session.states = std::make_unique<Pools>();
  return static_cast<Pools &>(*session.states).by_cache[cache];
}

// Negative, so that they differ from every `Table::Kind`.
enum Kind { SEQUENCES = -1, TARGETS = -2 };

Table::Name name_of(const tolka_cache_layer &layer, Kind kind) {
  Table::Name name = {kind, layer.store};
  int next = 2;
  for (tolka_operand table : {layer.row_offsets, layer.slot_offsets, layer.slots}) {
    name[next++] = table.value;
    name[next++] = table.column;
  }
  return name;
}

}  // namespace

tolka_status reserve_states(tolka_session &session, int32_t cache, int32_t width, int32_t slots) {
  REQUIRE(cache > 0 && width > 0, "Cache %d cannot have states of width %d", cache, width);
  Pool &pool = pool_of(session, cache);
  REQUIRE(pool.slots.empty() || pool.width == width, "A cache cannot change its slots");
  pool.width = width;
  while (int64_t(pool.slots.size()) < slots) {
    float *slot = nullptr;
    if (session.lasting.allocate(width, &slot) != TOLKA_OK) {
      session.release_working_memory();
      TRY(session.lasting.allocate(width, &slot));
    }
    pool.slots.push_back(slot);
  }
  return TOLKA_OK;
}

tolka_status check_states(Run &run, const Custom &op, int64_t width) {
  const tolka_cache_layer &layer = op.state;
  Input<int32_t> rows = run.input<int32_t>(layer.row_offsets);
  Input<int32_t> offsets = run.input<int32_t>(layer.slot_offsets);
  Input<int32_t> slots = run.input<int32_t>(layer.slots);
  REQUIRE_SHAPES(op.kernel->name, layer.store > 0 && layer.offset >= 0 && width > 0 &&
                                      layer.head_width == width && rows.is(offsets) &&
                                      slots.width == 1);
  const Pool &pool = pool_of(run.session(), layer.store);
  REQUIRE_SHAPES(op.kernel->name, pool.slots.empty() || width <= pool.width - layer.offset);
  TRY(check_offsets(rows, run.float_shape(op.output).rows));
  if (run.find_table(name_of(layer, SEQUENCES))) return TOLKA_OK;
  TRY(check_offsets(offsets, slots.rows));
  TRY(check_indices(slots, -1, pool.slots.size()));

  int32_t count = rows.rows - 1;
  std::vector<int32_t> uses(pool.slots.size());
  for (int32_t i = 0; i < slots.rows; i++)
    if (slots[i] >= 0) uses[slots[i]]++;
  Sequence *sequences = run.add_table<Sequence>(name_of(layer, SEQUENCES), bucket(count));
  for (int32_t i = 0; i < count; i++) {
    int32_t first = offsets[i] + 1, saved = offsets[i + 1] - first;
    REQUIRE(saved > 0 && saved <= rows[i + 1] - rows[i],
            "A sequence's table of states does not fit its rows");
    int32_t source = slots[first - 1];
    // Sequences run side by side, so one that wrote another's slot would race with it.
    for (int32_t j = first; j < first + saved; j++)
      REQUIRE(slots[j] >= 0 && uses[slots[j]] == 1 + (j == first && slots[j] == source),
              "A sequence's table of states does not fit: slot %d is not its own to write",
              slots[j]);
    sequences[i] = {rows[i], rows[i + 1], rows[i + 1] - saved, first,
                    source < 0 ? nullptr : pool.slots[source]};
  }
  float **targets = run.add_table<float *>(name_of(layer, TARGETS), coarse_bucket(slots.rows));
  for (int32_t i = 0; i < slots.rows; i++)
    if (slots[i] >= 0) targets[i] = pool.slots[slots[i]];
  return TOLKA_OK;
}

States states_of(const Run &run, const Custom &op) {
  const Table &sequences = *run.find_table(name_of(op.state, SEQUENCES));
  const Table &targets = *run.find_table(name_of(op.state, TARGETS));
  return {run.items<Sequence>(sequences), run.items<float *>(targets), sequences.capacity,
          op.state.offset};
}

}  // namespace tolka
