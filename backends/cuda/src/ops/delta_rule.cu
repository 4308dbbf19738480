// Gated DeltaNet's memory. Each head has a matrix that maps keys to values. A row lets it decay,
// corrects it towards the row's value, and reads it with the row's query.
//
// The columns of a matrix never mix, so a team of a few lanes keeps one in registers through all
// rows of a sequence. A slot holds them column by column, which the teams read and write in order.
#include "../activation.h"
#include "states.h"

namespace tolka {
namespace {

constexpr int THREADS = 256, FOURS = 4, PER_LANE = 4 * FOURS;

struct Job {
  Floats output, values, queries, keys, gates;
  States states;
  const float *log_rates, *step_biases;
  int32_t heads, heads_per_key, key_width, value_width;
};

// A lane's part of a query, a key or a column. The team's lanes take its fours in turn.
template <int LANES>
struct Part {
  Four fours[FOURS];

  DEVICE static int32_t start(int i) { return 4 * (i * LANES + threadIdx.x % LANES); }
  DEVICE static Part load(const float *from, int32_t width) {
    Part part;
    UNROLL
    for (int i = 0; i < FOURS; i++) part.fours[i] = Four::load(from + start(i), width - start(i));
    return part;
  }
  DEVICE void store(float *to, int32_t width) const {
    UNROLL
    for (int i = 0; i < FOURS; i++) fours[i].store(to + start(i), width - start(i));
  }
  DEVICE float &operator[](int i) { return fours[i / 4].at[i % 4]; }

  // Over the whole team.
  DEVICE float dot(Part other) {
    float sums[2] = {};
    UNROLL
    for (int i = 0; i < PER_LANE; i++) sums[i % 2] = fmaf((*this)[i], other[i], sums[i % 2]);
    return warp_reduce<LANES>(sums[0] + sums[1], Sum());
  }
  // An overflow must surface as NaN, not as a vector of zeros.
  DEVICE void set_length(float length) {
    float square = dot(*this), factor = square == INFINITY ? NAN : length * rsqrtf(square + 1e-6f);
    UNROLL
    for (int i = 0; i < PER_LANE; i++) (*this)[i] *= factor;
  }
};

// A row as all of a block's columns need it.
template <int LANES>
struct Row {
  Four query[FOURS][LANES], key[FOURS][LANES];
  float values[THREADS / LANES];
  float decay, strength, query_dot_key;
};

DEVICE float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

// By one team.
template <int LANES>
DEVICE void prepare(Row<LANES> &to, const Job &job, int32_t row, int32_t head,
                    int32_t first_column) {
  constexpr int COLUMNS = THREADS / LANES;
  const int32_t lane = threadIdx.x % LANES, start = head / job.heads_per_key * job.key_width;
  auto query = Part<LANES>::load(job.queries.row(row) + start, job.key_width);
  auto key = Part<LANES>::load(job.keys.row(row) + start, job.key_width);
  const float *gates = job.gates.row(row) + head;
  float strength = gates[0], step = gates[job.heads] + job.step_biases[head];
  float log_rate = job.log_rates[head];
  if (4 * lane < COLUMNS) {
    int32_t column = first_column + 4 * lane;
    const float *values = job.values.row(row) + head * job.value_width;
    store_vector(to.values + 4 * lane, Four::load(values + column, job.value_width - column));
  }
  query.set_length(rsqrtf(float(job.key_width)));
  key.set_length(1);
  UNROLL
  for (int i = 0; i < FOURS; i++) {
    to.query[i][lane] = query.fours[i];
    to.key[i][lane] = key.fours[i];
  }
  float query_dot_key = query.dot(key);
  if (lane) return;
  to.decay = expf(-expf(log_rate) * softplus(step));
  to.strength = sigmoid(strength);
  to.query_dot_key = query_dot_key;
}

// The grid is sequences by heads by runs of columns.
template <int LANES>
KERNEL(THREADS)
advance(const Job job) {
  begin_kernel();
  constexpr int TEAMS = THREADS / LANES;
  SHARED(Row<LANES>[TEAMS], rows);
  const Sequence sequence = job.states.sequences[blockIdx.x];
  const int32_t team = threadIdx.x / LANES, lane = threadIdx.x % LANES, head = blockIdx.y;
  const int32_t first_column = blockIdx.z * TEAMS,
                column = head * job.value_width + first_column + team;
  const bool has_column = first_column + team < job.value_width;

  Part<LANES> memory = {};
  if (sequence.source && has_column)
    memory = memory.load(job.states.before(sequence) + column * job.key_width, job.key_width);
  for (int32_t first = sequence.first; first < sequence.end; first += TEAMS) {
    int32_t count = least(TEAMS, sequence.end - first);
    if (first > sequence.first) __syncthreads();
    // Whole warps, for the shuffles.
    if (warp_index() * (WARP / LANES) < count)
      prepare(rows[team], job, first + least(team, count - 1), head, first_column);
    __syncthreads();

    for (int32_t row = first; row < first + count; row++) {
      const Row<LANES> &given = rows[row - first];
      Part<LANES> query, key;
      UNROLL
      for (int i = 0; i < FOURS; i++) {
        query.fours[i] = given.query[i][lane];
        key.fours[i] = given.key[i][lane];
      }
      // The query reads the old memory and the correction apart, so it need not wait for their sum.
      float decay = given.decay, recalled = memory.dot(key), read = memory.dot(query);
      float correction = given.strength * (given.values[team] - decay * recalled);
      UNROLL
      for (int i = 0; i < PER_LANE; i++) memory[i] = fmaf(key[i], correction, decay * memory[i]);
      if (!has_column) continue;
      if (!lane) job.output.row(row)[column] = decay * read + given.query_dot_key * correction;
      if (row >= sequence.first_saved)
        memory.store(job.states.after(sequence, row) + column * job.key_width, job.key_width);
    }
  }
}

tolka_status check(Run &run, const Custom &op) {
  Shape output = run.float_shape(op.output), keys = run.float_shape(op.arguments[2]);
  int32_t heads = op.weights[0]->layout.rows;
  REQUIRE_SHAPES(op.kernel->name, op.settings[0] >= 1 && op.settings[0] <= heads && heads <= 65535);
  int32_t key_heads = int32_t(op.settings[0]), key_width = keys.width / key_heads;
  REQUIRE_SHAPES(op.kernel->name,
                 run.float_shape(op.arguments[0]).is(output) && keys.has_rows_of(output) &&
                     run.float_shape(op.arguments[1]).is(keys) &&
                     run.float_shape(op.arguments[3]).is(output, 2 * heads) &&
                     heads % key_heads == 0 && keys.width % key_heads == 0 &&
                     output.width % heads == 0 && output.width / heads <= 65535 &&
                     is_array(op.weights[0], heads, 1) && is_array(op.weights[1], heads, 1));
  REQUIRE(key_width <= WARP * PER_LANE,
          "On a GPU, a gated DeltaNet's keys may be up to %d wide, not %d. Use device='cpu'.",
          WARP * PER_LANE, key_width);
  return check_states(run, op, int64_t(key_width) * output.width);
}

tolka_status queue(const Run &run, const Custom &op) {
  auto argument = [&](int i) { return run.floats(op.arguments[i]); };
  int32_t heads = op.weights[0]->layout.rows, key_heads = int32_t(op.settings[0]);
  Job job = {run.floats(op.output),
             argument(0),
             argument(1),
             argument(2),
             argument(3),
             states_of(run, op),
             op.weights[0]->floats,
             op.weights[1]->floats,
             heads,
             heads / key_heads,
             argument(2).width / key_heads,
             argument(0).width / heads};
  bool is_narrow = job.key_width <= 8 * PER_LANE;
  dim3 grid(job.states.capacity, heads,
            divide_up(job.value_width, THREADS / (is_narrow ? 8 : WARP)));
  return launch(run.session(), is_narrow ? advance<8> : advance<WARP>, grid, THREADS, 0, job);
}

}  // namespace

CustomKernel gated_delta_rule_kernel() { return {"tolka.gated_delta_rule", 4, 2, 1, check, queue}; }

}  // namespace tolka
