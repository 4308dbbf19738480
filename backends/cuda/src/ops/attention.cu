// Checking attention, and choosing its kernel.
#include "tiles.h"

namespace tolka {
namespace {

constexpr int WIDEST_HEAD = 512, UNLIMITED = 1 << 30, KEYS_PER_SPLIT = 128;

struct Plan {
  KeySources sources;
  tolka_encoding encoding;  // Of the entries that the kernel reads.
  bool is_flash;
};

Plan plan_for(const Run &run, const tolka_attention &op) {
  const tolka_model &model = run.model();
  const tolka_cache_layer *own = op.cache.store ? &op.cache : nullptr;
  const tolka_cache_layer *memory = op.memory.store ? &op.memory : nullptr;
  bool has_rows = !own && op.keys.value;
  int32_t key_heads = own        ? own->heads
                      : has_rows ? run.float_shape(op.keys).width / op.head_width
                                 : op.memory.heads;
  int32_t group = run.float_shape(op.queries).width / op.head_width / most(key_heads, 1);

  tolka_encoding encoding = model.arithmetic;
  bool is_flash = model.arithmetic != TOLKA_FLOAT32 && !op.relative_keys && !op.relative_values &&
                  flash_attention_fits(model.device, op.head_width);
  for (const tolka_cache_layer *layer : {memory, own}) {
    if (!layer) continue;
    const Cache &cache = cache_of(run, *layer);
    if (cache.width) encoding = cache.encoding;
    is_flash &= cache.width % 8 == 0 && layer->offset % 8 == 0;
  }
  is_flash &=
      encoding != TOLKA_FLOAT32 && model.has_tensor_cores_for(encoding, TOLKA_PATH_FLASH_ATTENTION);
  if (!is_flash && !own && !memory) encoding = TOLKA_FLOAT32;
  tolka_operand offsets = has_rows ? op.offsets : tolka_operand{};
  return {{own, memory, offsets, key_heads, group, FEW_ROWS, is_flash ? MANY_ROWS : FEW_ROWS},
          encoding,
          is_flash};
}

template <class T>
KERNEL(256)
make_entries(T *entries, Floats keys, Floats values) {
  begin_kernel();
  constexpr int BATCH = 4;
  if (int32_t(blockIdx.x) >= keys.rows()) return;
  const float *from = blockIdx.y ? values.row(blockIdx.x) : keys.row(blockIdx.x);
  T *to = entries + (int64_t(blockIdx.x) * 2 + blockIdx.y) * keys.width;
  for (int32_t first = threadIdx.x; first < keys.width; first += BATCH * 256) {
    float loaded[BATCH];
    UNROLL
    for (int i = 0; i < BATCH; i++) loaded[i] = from[least(first + i * 256, keys.width - 1)];
    UNROLL
    for (int i = 0; i < BATCH; i++)
      if (first + i * 256 < keys.width) to[first + i * 256] = narrow<T>(loaded[i]);
  }
}

// Keys and values that are rows get the form of a cache's, so that kernels know only one.
template <class T>
tolka_status copy_to_entries(const Run &run, const tolka_attention &op, Entries *result) {
  Floats keys = run.floats(op.keys);
  T *entries;
  TRY(run.session().scratch.allocate(size_t(keys.capacity) * 2 * keys.width, &entries));
  *result = {nullptr, reinterpret_cast<uintptr_t>(entries), int64_t(2 * sizeof(T)) * keys.width};
  return launch(run.session(), make_entries<T>, dim3(keys.capacity, 2), 256, 0, entries, keys,
                run.floats(op.values));
}

int32_t splits_for(const tolka_model &model, const Tiles &tiles, int32_t key_heads) {
  int64_t blocks = int64_t(tiles.capacity) * key_heads;
  if (!model.allows(TOLKA_PATH_SPLIT_KEYS) || tiles.rows != FEW_ROWS) return 1;
  int64_t filling = 4 * model.device.multiprocessors / blocks;
  return int32_t(most(1, least(least(filling, tiles.most_keys / KEYS_PER_SPLIT), MOST_SPLITS)));
}

int32_t rows_of(const tolka_weight *weight) { return weight ? weight->layout.rows : 0; }

}  // namespace

tolka_status check_attention(Run &run, const tolka_attention &op) {
  Shape queries = run.float_shape(op.queries), keys = run.float_shape(op.keys);
  int64_t width = op.head_width;
  REQUIRE_SHAPES("Attention", run.float_shape(op.output).is(queries) && width > 0);
  REQUIRE(width <= WIDEST_HEAD, "On a GPU a head has at most %d columns, not %d", WIDEST_HEAD,
          op.head_width);
  Plan plan = plan_for(run, op);
  const KeySources &sources = plan.sources;
  int64_t heads = int64_t(sources.group) * sources.key_heads;
  REQUIRE_SHAPES("Attention", heads > 0 && sources.key_heads <= 65535 &&
                                  queries.width == heads * width && op.window >= 0);
  for (const tolka_cache_layer *layer : {sources.memory, sources.own}) {
    if (!layer) continue;
    TRY(check_entries(run, *layer, queries, Table::ADDRESSES));
    const Cache &cache = cache_of(run, *layer);
    REQUIRE_SHAPES("Attention", layer->head_width == width && layer->heads == sources.key_heads &&
                                    (cache.pages.empty() || cache.encoding == plan.encoding));
  }
  if (!sources.own && op.keys.value)
    REQUIRE_SHAPES("Attention", op.offsets.value && keys.is(queries, sources.key_heads * width) &&
                                    run.float_shape(op.values).is(keys));
  const tolka_weight *bias = op.position_bias;
  REQUIRE_SHAPES("Attention", is_vector_or_absent(op.slopes, heads) &&
                                  (!bias || is_array(bias, heads, bias->layout.columns)));
  for (const tolka_weight *table : {op.relative_keys, op.relative_values})
    REQUIRE_SHAPES("Attention", !table || is_array(table, table->layout.rows, width));
  return list_tiles(run, sources, queries);
}

tolka_status queue_attention(const Run &run, const tolka_attention &op) {
  tolka_session &session = run.session();
  Plan plan = plan_for(run, op);
  Tiles tiles = tiles_of(run, plan.sources);
  int32_t key_heads = plan.sources.key_heads,
          reach = op.window ? least(op.window - 1, UNLIMITED) : UNLIMITED;
  if (!tiles.capacity) return TOLKA_OK;

  AttentionJob job = {};
  job.output = run.floats(op.output);
  job.queries = run.floats(op.queries);
  job.tiles = tiles.items;
  job.own = entries_of(run, op.cache, Table::ADDRESSES);
  job.memory = entries_of(run, op.memory, Table::ADDRESSES);
  if (plan.sources.offsets.value)
    TRY(plan.encoding == TOLKA_FLOAT32   ? copy_to_entries<float>(run, op, &job.own)
        : plan.encoding == TOLKA_FLOAT16 ? copy_to_entries<Half>(run, op, &job.own)
                                         : copy_to_entries<Bfloat16>(run, op, &job.own));
  job.values_distance =
      int64_t(key_heads) * op.head_width * (plan.encoding == TOLKA_FLOAT32 ? 4 : 2);
  job.width = op.head_width;
  job.group = plan.sources.group;
  job.behind = reach;
  job.ahead = op.causal ? 0 : reach;
  job.scale = op.scale;
  job.softcap = op.softcap;
  job.slopes = floats_of(op.slopes);
  job.position_bias = floats_of(op.position_bias);
  job.bias_columns = op.position_bias ? op.position_bias->layout.columns : 0;
  job.relative_keys = floats_of(op.relative_keys);
  job.relative_values = floats_of(op.relative_values);
  job.relative_left = op.relative_left;
  job.relative_key_rows = rows_of(op.relative_keys);
  job.relative_value_rows = rows_of(op.relative_values);

  dim3 grid(tiles.capacity, key_heads, splits_for(run.model(), tiles, key_heads));
  if (grid.z > 1) {
    size_t rows = size_t(grid.x) * grid.y * grid.z * FEW_ROWS;
    TRY(session.scratch.allocate(rows * (op.head_width + 2), &job.parts));
    job.counters = session.counters;
    run.model().note_taken(TOLKA_PATH_SPLIT_KEYS);
  }
  if (!plan.is_flash) return launch_portable_attention(session, job, grid, plan.encoding);
  run.model().note_taken(TOLKA_PATH_FLASH_ATTENTION);
  return launch_flash_attention(session, job, grid, plan.encoding, tiles.rows);
}

}  // namespace tolka
