// Cross-attention weights for the caller to read, with a block for each row.
#include "tiles.h"

namespace tolka {
namespace {

constexpr int THREADS = 256;

struct Job {
  Floats output, queries;
  const Tile *tiles;
  Entries memory;
  float *scores;  // As wide as the output.
  float scale;
  int32_t width, group, first_head, head_count;
  bool has_softmax;
};

// A thread keeps to the same keys throughout, so it reads only what it wrote itself.
template <class T>
KERNEL(THREADS)
align(const Job job) {
  begin_kernel();
  const Tile tile = job.tiles[blockIdx.x];
  if (!tile.rows) return;
  int64_t row = tile.first_token + tile.first;
  float *output = job.output.row(row), *scores = job.scores + row * job.output.width;
  for (int32_t key = threadIdx.x; key < job.output.width; key += THREADS) output[key] = 0;
  for (int64_t head = job.first_head; head < job.first_head + job.head_count; head++) {
    const float *query = job.queries.row(row) + head * job.width;
    float peak = -INFINITY, total = 1;
    for (int32_t key = threadIdx.x; key < tile.memory_count; key += THREADS) {
      const T *entry = reinterpret_cast<const T *>(job.memory.at(tile.memory_first + key));
      entry += head / job.group * job.width;
      float score = 0;
      for (int32_t i = 0; i < job.width; i++) score += query[i] * widen(entry[i]);
      scores[key] = score * job.scale;
      peak = fmaxf(peak, scores[key]);
    }
    if (job.has_softmax) {
      peak = block_reduce(peak, Largest());
      total = 0;
      for (int32_t key = threadIdx.x; key < tile.memory_count; key += THREADS)
        total += scores[key] = expf(scores[key] - peak);
      total = block_reduce(total, Sum());
    }
    for (int32_t key = threadIdx.x; key < tile.memory_count; key += THREADS)
      output[key] += scores[key] / (total * job.head_count);
  }
}

KeySources sources_of(const tolka_alignment &op) { return {nullptr, &op.memory, {}, 1, 1, 1, 1}; }

}  // namespace

tolka_status check_alignment(Run &run, const tolka_alignment &op) {
  Shape output = run.float_shape(op.output), queries = run.float_shape(op.queries);
  REQUIRE_SHAPES("Alignment", output.has_rows_of(queries));
  TRY(check_entries(run, op.memory, queries, Table::ADDRESSES));
  int32_t heads = queries.width / op.memory.head_width;
  REQUIRE_SHAPES("Alignment", heads % op.memory.heads == 0 && op.first_head >= 0 &&
                                  op.head_count > 0 && op.head_count <= heads - op.first_head);
  Input<int32_t> offsets = run.input<int32_t>(op.memory.slot_offsets);
  for (int32_t i = 1; i < offsets.rows; i++)
    REQUIRE_SHAPES("Alignment", offsets[i] - offsets[i - 1] <= output.width);
  return list_tiles(run, sources_of(op), queries);
}

tolka_status queue_alignment(const Run &run, const tolka_alignment &op) {
  Tiles tiles = tiles_of(run, sources_of(op));
  Floats output = run.floats(op.output), queries = run.floats(op.queries);
  int32_t width = op.memory.head_width;
  Job job = {
      output,        queries,       tiles.items,    entries_of(run, op.memory, Table::ADDRESSES),
      nullptr,       op.scale,      width,          queries.width / width / op.memory.heads,
      op.first_head, op.head_count, op.softmax != 0};
  TRY(run.session().scratch.allocate(size_t(output.capacity) * output.width, &job.scores));
  tolka_encoding encoding = cache_of(run, op.memory).encoding;
  auto kernel = encoding == TOLKA_FLOAT32   ? align<float>
                : encoding == TOLKA_FLOAT16 ? align<Half>
                                            : align<Bfloat16>;
  return launch(run.session(), kernel, tiles.capacity, THREADS, 0, job);
}

}  // namespace tolka
