// Attention whose scores also have products with a vector for the distance from query to key:
// Parakeet's, after Transformer-XL, and DeBERTa's. It is in float32, with a running softmax.
//
// A block takes a tile of queries of one head, and walks over tiles of keys. Two tiles meet at a
// short band of distances, and a thread's 4 by 4 scores at only 7 of those.
#include "custom.h"
#include "tiles.h"

namespace tolka {
namespace {

constexpr int QUERIES = 32, KEYS = 64, BAND = QUERIES + KEYS, ACROSS = KEYS / 4;
constexpr int THREADS = QUERIES / 4 * ACROSS;
// Scores are summed over so many columns at a time, and a block mixes so many squares of values.
constexpr int DEPTH = 32, SQUARES = 2;

struct Job {
  Floats output, queries, keys, values;
  const Tile *tiles;
  int32_t width;
  float scale;
};

// Queries get one bias for the keys, and another for the distances.
struct Biased {
  static constexpr bool IS_DISENTANGLED = false;
  Floats distances;
  const float *content_bias, *distance_bias;

  DEVICE const float *key_at(int32_t distance) const {
    return distances.row(clip(distances.rows() / 2 + distance, distances.rows()));
  }
};

// The distances have queries too, which meet the keys. Several distances share a row.
struct Disentangled {
  static constexpr bool IS_DISENTANGLED = true;
  const float *keys, *queries, *rows;
  int32_t row_count, count, width;

  // The rows are a weight, which the host cannot check.
  DEVICE int64_t start_of(int32_t distance) const {
    float row = rows[clip(row_count / 2 + distance, row_count)];
    return int64_t(clip(__float2int_rn(row), count)) * width;
  }
  DEVICE const float *key_at(int32_t distance) const { return keys + start_of(distance); }
  DEVICE const float *query_at(int32_t distance) const { return queries + start_of(distance); }
};

// ROWS by COLUMNS numbers on their way to shared memory, so that several can be loaded at once.
template <int ROWS, int COLUMNS = DEPTH>
struct Slice {
  static constexpr int PER_ROW = COLUMNS / 4, DOWN = THREADS / PER_ROW, EACH = ROWS / DOWN;
  Four fours[EACH];

  DEVICE static int32_t row(int i) { return i * DOWN + threadIdx.x / PER_ROW; }
  DEVICE static int32_t column() { return threadIdx.x % PER_ROW * 4; }

  // From column `start` of each row on, with zeros after `present` columns.
  template <class RowAt>
  DEVICE Slice(RowAt row_at, int32_t start, int32_t present) {
    UNROLL
    for (int i = 0; i < EACH; i++)
      fours[i] = Four::load(row_at(row(i)) + start + column(), present - column());
  }
  template <int STRIDE>
  DEVICE void store_transposed(float (*to)[STRIDE], Four added = {}) const {
    UNROLL
    for (int i = 0; i < EACH; i++) {
      UNROLL
      for (int j = 0; j < 4; j++) to[column() + j][row(i)] = fours[i].at[j] + added.at[j];
    }
  }
};

// Rows are padded, which spreads a column over the banks.
union Stage {
  struct {
    float queries[DEPTH][QUERIES + 4], keys[DEPTH][KEYS + 4], distance_keys[DEPTH][BAND + 4];
    // The distances' queries, or else the tile's own with their second bias.
    float more_queries[DEPTH][BAND + 4];
  } scoring;
  struct {
    float weights[KEYS][QUERIES + 4], values[KEYS][KEYS];
  } mixing;
};

struct Eight {
  Four halves[2];

  DEVICE explicit Eight(const float *from)
      : halves{load_vector<Four>(from), load_vector<Four>(from + 4)} {}
  DEVICE float operator[](int i) const { return halves[i / 4].at[i % 4]; }
};

// The grid is tiles by heads by runs of a head's columns.
template <class Distances>
KERNEL(THREADS)
attend(const Job job, const Distances distances) {
  begin_kernel();
  SHARED(Stage, stage);
  const Tile tile = job.tiles[blockIdx.x];
  if (!tile.rows) return;
  const int32_t head = blockIdx.y * job.width, first_column = blockIdx.z * SQUARES * KEYS;
  const int32_t down = threadIdx.x / ACROSS * 4, across = threadIdx.x % ACROSS * 4;
  // The sequence's last row stands in for those past it.
  auto rows_from = [&](const Floats &matrix, int32_t first) {
    return [=](int32_t i) {
      return matrix.row(tile.first_token + least(first + i, tile.own_count - 1));
    };
  };

  float peaks[4] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, totals[4] = {};
  Four sums[SQUARES][4] = {};
  for (int32_t first = 0; first < tile.own_count; first += KEYS) {
    const int32_t count = least(KEYS, tile.own_count - first);
    const int32_t lowest = first - tile.first - (QUERIES - 1);
    float scores[4][4] = {};
    for (int32_t done = 0; done < job.width; done += DEPTH) {
      auto &[queries, keys, distance_keys, more_queries] = stage.scoring;
      const int32_t start = head + done, depth = least(DEPTH, job.width - done);
      Slice<QUERIES> own(rows_from(job.queries, tile.first), start, depth);
      Slice<KEYS> others(rows_from(job.keys, first), start, depth);
      Slice<BAND> band([&](int32_t i) { return distances.key_at(lowest + i); }, start, depth);
      __syncthreads();
      if constexpr (Distances::IS_DISENTANGLED) {
        Slice<BAND>([&](int32_t i) { return distances.query_at(lowest + i); }, start, depth)
            .store_transposed(more_queries);
        own.store_transposed(queries);
      } else {
        int32_t at = start + own.column(), present = depth - own.column();
        own.store_transposed(queries, Four::load(distances.content_bias + at, present));
        own.store_transposed(more_queries, Four::load(distances.distance_bias + at, present));
      }
      others.store_transposed(keys);
      band.store_transposed(distance_keys);
      __syncthreads();

      const int32_t in_band = across - down + QUERIES - 4;
      for (int32_t c = 0; c < depth; c++) {
        Four query = load_vector<Four>(&queries[c][down]),
             key = load_vector<Four>(&keys[c][across]);
        Eight distance_key(&distance_keys[c][in_band]);
        Eight more(&more_queries[c][Distances::IS_DISENTANGLED ? in_band : down]);
        UNROLL
        for (int i = 0; i < 4; i++) {
          UNROLL
          for (int j = 0; j < 4; j++) {
            float &score = scores[i][j];
            score = fmaf(query.at[i], key.at[j], score);
            if constexpr (Distances::IS_DISENTANGLED)
              score = fmaf(key.at[j], more[3 + j - i],
                           fmaf(query.at[i], distance_key[3 + j - i], score));
            else
              score = fmaf(more[i], distance_key[3 + j - i], score);
          }
        }
      }
    }

    auto &[weights, values] = stage.mixing;
    __syncthreads();
    UNROLL
    for (int i = 0; i < 4; i++) {
      float peak = peaks[i];
      UNROLL
      for (int j = 0; j < 4; j++) {
        scores[i][j] = across + j < count ? scores[i][j] * job.scale : -INFINITY;
        peak = fmaxf(peak, scores[i][j]);
      }
      peak = warp_reduce<ACROSS>(peak, Largest());
      float decay = expf(peaks[i] - peak);
      peaks[i] = peak;
      totals[i] *= decay;
      UNROLL
      for (int j = 0; j < 4; j++) {
        totals[i] += weights[across + j][down + i] = expf(scores[i][j] - peak);
        UNROLL
        for (int square = 0; square < SQUARES; square++) sums[square][i].at[j] *= decay;
      }
    }

    UNROLL
    for (int square = 0; square < SQUARES; square++) {
      const int32_t done = first_column + square * KEYS;
      if (done >= job.width) continue;
      Slice<KEYS, KEYS> slice(rows_from(job.values, first), head + done, job.width - done);
      if (square) __syncthreads();
      UNROLL
      for (int i = 0; i < slice.EACH; i++)
        store_vector(&values[slice.row(i)][slice.column()], slice.fours[i]);
      __syncthreads();
      for (int32_t key = 0; key < count; key++) {
        Four weight = load_vector<Four>(&weights[key][down]);
        Four value = load_vector<Four>(&values[key][across]);
        UNROLL
        for (int i = 0; i < 4; i++) {
          UNROLL
          for (int j = 0; j < 4; j++) sums[square][i].at[j] += weight.at[i] * value.at[j];
        }
      }
    }
  }

  UNROLL
  for (int i = 0; i < 4; i++) {
    float share = 1 / warp_reduce<ACROSS>(totals[i], Sum());
    if (down + i >= tile.rows) continue;
    float *output = job.output.row(tile.first_token + tile.first + down + i) + head;
    UNROLL
    for (int square = 0; square < SQUARES; square++) {
      int32_t column = first_column + square * KEYS + across;
      UNROLL
      for (int j = 0; j < 4; j++) sums[square][i].at[j] *= share;
      sums[square][i].store(output + column, job.width - column);
    }
  }
}

// The first three arguments are queries, keys and values, and the last is the sequences' offsets.
KeySources sources_of(const Custom &op) {
  KeySources sources = {};
  sources.offsets = op.arguments[op.kernel->arguments - 1];
  sources.key_heads = sources.group = 1;
  sources.few_rows = sources.many_rows = QUERIES;
  return sources;
}

tolka_status check_heads(Run &run, const Custom &op, double width) {
  Shape output = run.float_shape(op.output);
  for (int i = 0; i < 3; i++)
    REQUIRE_SHAPES(op.kernel->name, run.float_shape(op.arguments[i]).is(output));
  REQUIRE_SHAPES(op.kernel->name, width >= 1 && width <= 65535 &&
                                      output.width % int32_t(width) == 0 &&
                                      output.width / int32_t(width) <= 65535);
  TRY(check_offsets(run.input<int32_t>(sources_of(op).offsets), output.rows));
  return list_tiles(run, sources_of(op), output);
}

template <class Distances>
tolka_status queue_heads(const Run &run, const Custom &op, int32_t width, float scale,
                         Distances distances) {
  auto argument = [&](int i) { return run.floats(op.arguments[i]); };
  Tiles tiles = tiles_of(run, sources_of(op));
  Job job = {run.floats(op.output), argument(0), argument(1), argument(2),
             tiles.items,           width,       scale};
  dim3 grid(tiles.capacity, job.output.width / width, divide_up(width, SQUARES * KEYS));
  return launch(run.session(), attend<Distances>, grid, THREADS, 0, job, distances);
}

tolka_status check_biased(Run &run, const Custom &op) {
  Shape distances = run.float_shape(op.arguments[3]);
  int32_t heads = op.weights[0]->layout.rows, width = op.weights[0]->layout.columns;
  TRY(check_heads(run, op, width));
  REQUIRE_SHAPES(op.kernel->name, distances.width == run.float_shape(op.output).width &&
                                      distances.width == int64_t(heads) * width &&
                                      is_array(op.weights[0], heads, width) &&
                                      is_array(op.weights[1], heads, width));
  Input<int32_t> offsets = run.input<int32_t>(op.arguments[4]);
  for (int32_t i = 1; i < offsets.rows; i++)
    REQUIRE(offsets[i] - offsets[i - 1] <= distances.rows - distances.rows / 2,
            "A sequence is longer than the keys for distances reach");
  return TOLKA_OK;
}

tolka_status queue_biased(const Run &run, const Custom &op) {
  int32_t width = op.weights[0]->layout.columns;
  Biased distances = {run.floats(op.arguments[3]), op.weights[0]->floats, op.weights[1]->floats};
  return queue_heads(run, op, width, 1 / sqrtf(float(width)), distances);
}

tolka_status check_disentangled(Run &run, const Custom &op) {
  int32_t count = op.weights[0]->layout.rows, rows = op.weights[2]->layout.rows;
  int32_t width = run.float_shape(op.output).width;
  REQUIRE_SHAPES(op.kernel->name, count > 0 && is_array(op.weights[0], count, width) &&
                                      is_array(op.weights[1], count, width) && rows > 0 &&
                                      is_array(op.weights[2], rows, 1));
  return check_heads(run, op, op.settings[0]);
}

tolka_status queue_disentangled(const Run &run, const Custom &op) {
  const tolka_weight &keys = *op.weights[0], &rows = *op.weights[2];
  Disentangled distances = {keys.floats,      op.weights[1]->floats, rows.floats,
                            rows.layout.rows, keys.layout.rows,      keys.layout.columns};
  return queue_heads(run, op, int32_t(op.settings[0]), op.settings[1], distances);
}

}  // namespace

CustomKernel distance_attention_kernel() {
  return {"tolka.distance_attention", 5, 2, 0, check_biased, queue_biased};
}

CustomKernel disentangled_attention_kernel() {
  return {"tolka.disentangled_attention", 4, 3, 2, check_disentangled, queue_disentangled};
}

}  // namespace tolka
