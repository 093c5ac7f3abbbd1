// append_kv on any GPU: RoPE, quantisation and the write to the KV cache. A block takes some rows
// of q, of k or of v.
#pragma once

#include <cmath>
#include <cstdint>

#include "gpu/common/pdl.hpp"
#include "gpu/portable/heads/fragment.hpp"
#include "gpu/portable/heads/rope.hpp"
#include "problem/append_kv.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int append_threads = 256;

struct AppendParameters {
  struct RoleBlocks {
    std::int64_t first_block;
    RowLanes lanes;
    Divisor lane_groups;  ///< Groups of lanes for each token
  };

  /// A thread's part of the work, which may lie past the last token or column.
  struct ThreadCoord {
    int role;
    int token;
    int index;  ///< Among the token's groups of lanes
    RowLanes lanes;
  };

  QK_DEVICE ThreadCoord coord() const {
    using Problem = AppendKvProblem;
    const std::int64_t block = first_block + block_index();
    const int role = block < by_role[Problem::keys].first_block     ? Problem::queries
                     : block < by_role[Problem::values].first_block ? Problem::keys
                                                                    : Problem::values;
    const auto& [first, lanes, lane_groups] = by_role[role];
    const auto row =
        lane_groups.divide((block - first) * (append_threads >> lanes.shift) + lanes.row());
    return {role, static_cast<int>(row.quotient), static_cast<int>(row.remainder), lanes};
  }

  std::int64_t first_block;
  RoleBlocks by_role[AppendKvProblem::roles];
  AppendKvProblem problem;
  IndexErrorFlag index_error;
};

template <int count, class Input>
QK_DEVICE RowVector<count> load_table(const Rope& rotary, const RopeTable& table,
                                      std::int64_t position, int pair) {
  return rotary.is_fp32
             ? load_vector<count>(table.row<float>(position) + pair, -pair, rotary.pairs - pair)
             : load_vector<count>(table.row<Input>(position) + pair, -pair, rotary.pairs - pair);
}

template <class Input>
QK_DEVICE void rope_interleaved(RowVector<>& vector, const Rope& rotary, std::int64_t position,
                                int column) {
  constexpr int pairs = vector_size / 2;
  const int first = (column - rotary.first_column) / 2;
  const auto cos = load_table<pairs, Input>(rotary, rotary.cos, position, first);
  const auto sin = load_table<pairs, Input>(rotary, rotary.sin, position, first);
  QK_UNROLL for (int at = 0; at < pairs; ++at) {
    if (first + at < 0 || first + at >= rotary.pairs) continue;
    const float x = vector.at[2 * at];
    const float y = vector.at[2 * at + 1];
    vector.at[2 * at] = x * cos.at[at] - y * sin.at[at];
    vector.at[2 * at + 1] = y * cos.at[at] + x * sin.at[at];
  }
}

/// RoPE on the two halves of a row. The vector was read at `from`, and may reach into both.
template <class Input>
QK_DEVICE void rope_halves(RowVector<>& vector, const Input* from, const Rope& rotary,
                           std::int64_t position, int column) {
  const int offset = column - rotary.first_column;
#pragma unroll 1
  for (int half = offset < rotary.pairs ? 0 : 1; half < 2; ++half) {
    const int first = offset - half * rotary.pairs;
    if (first <= -vector_size || first >= rotary.pairs) return;
    const int direction = half == 0 ? 1 : -1;
    const auto other = load_vector(from + direction * rotary.pairs, -first, rotary.pairs - first);
    const auto cos = load_table<vector_size, Input>(rotary, rotary.cos, position, first);
    const auto sin = load_table<vector_size, Input>(rotary, rotary.sin, position, first);
    QK_UNROLL for (int at = 0; at < vector_size; ++at) {
      if (first + at < 0 || first + at >= rotary.pairs) continue;
      const float cross = other.at[at] * sin.at[at];
      vector.at[at] = vector.at[at] * cos.at[at] + (half == 0 ? -cross : cross);
    }
  }
}

QK_DEVICE void set_nan(RowVector<>& vector, IndexErrorFlag flag, IndexError error) {
  flag.raise(error);
  QK_UNROLL for (float& value : vector.at) value = NAN;
}

/// Each column has its own position, and so is read by itself. False if an index is out of range.
template <class Input>
QK_DEVICE bool rope_by_axes(RowVector<>& vector, const Input* from, const Rope& rotary, int token,
                            int column) {
  bool is_valid = true;
  QK_UNROLL for (int at = 0; at < vector_size; ++at) {
    const int offset = column + at - rotary.first_column;
    if (offset < 0 || offset >= 2 * rotary.pairs) continue;
    const bool is_second = rotary.is_interleaved ? offset % 2 == 1 : offset >= rotary.pairs;
    const int pair = rotary.is_interleaved ? offset / 2 : offset - (is_second ? rotary.pairs : 0);
    const int axis = rotary.axis_of(pair);
    const std::int64_t position = axis < 0 ? -1 : rotary.position_of(token, axis);
    is_valid &= position >= 0;
    if (position < 0) continue;
    const auto entry = [&](const RopeTable& table) {
      return rotary.is_fp32 ? table.row<float>(position)[pair]
                            : widen(table.row<Input>(position)[pair]);
    };
    const int distance = rotary.is_interleaved ? 1 : rotary.pairs;
    const float other = is_second ? widen(from[at - distance]) : -widen(from[at + distance]);
    vector.at[at] = vector.at[at] * entry(rotary.cos) + other * entry(rotary.sin);
  }
  return is_valid;
}

template <class Input>
QK_DEVICE void apply_rope(RowVector<>& vector, const Input* from,
                          const AppendParameters& parameters, int token, int column) {
  const Rope& rotary = parameters.problem.rotary;
  if (rotary.pair_axes.is_present()) {
    if (!rope_by_axes(vector, from, rotary, token, column)) {
      set_nan(vector, parameters.index_error, IndexError::position);
    }
    return;
  }
  const std::int64_t position = rotary.position_of(token);
  if (position < 0) {
    set_nan(vector, parameters.index_error, IndexError::position);
  } else if (rotary.is_interleaved) {
    rope_interleaved<Input>(vector, rotary, position, column);
  } else {
    rope_halves(vector, from, rotary, position, column);
  }
}

/// Its barrier also makes it safe to write the row in place.
template <int wave_size>
QK_DEVICE MagnitudeBits largest_in_row(MagnitudeBits amax, int lanes) {
  __shared__ MagnitudeBits by_wave[append_threads / wave_size];
  amax = largest_in_lanes<wave_size>(amax, lanes < wave_size ? lanes : wave_size);
  if (thread_index() % wave_size == 0) by_wave[thread_index() / wave_size] = amax;
  block_barrier();
  for (int lane = 0; lanes > wave_size && lane < lanes; lane += wave_size) {
    amax = larger(amax, by_wave[((thread_index() & -lanes) + lane) / wave_size]);
  }
  return amax;
}

template <class Config>
__global__ void __launch_bounds__(append_threads) append_rows(const AppendParameters parameters) {
  using Input = typename Config::Input;
  using Problem = AppendKvProblem;
  const Problem& problem = parameters.problem;
  const auto [role, token, head, lanes] = parameters.coord();
  const Problem::Part& part = problem.parts[role];
  const int column = lanes.column();
  pdl_wait_and_release();

  const bool exists = token < problem.tokens && column < part.size;
  const auto [batch, place] = exists ? problem.destination(role, token) : Destination{-1, 0};
  const Input* from = part.input.row<const Input>(0, token, head) + column;
  RowVector<> vector = load_vector(from, 0, exists ? part.size - column : 0);
  if (exists && problem.has_bad_slot(token)) {
    set_nan(vector, parameters.index_error, IndexError::slot);
  }
  if (role != Problem::values) {
    if (batch >= 0 && problem.rotary.positions.is_present()) {
      apply_rope(vector, from, parameters, token, column);
    }
    rotate<1>(&vector, problem.hadamard, column);
  }
  if (batch >= 0 && role == Problem::keys && problem.k_mean.is_present) {
    subtract(vector,
             load_vector(problem.k_mean.address(token, head) + column, 0, part.size - column));
  }
  if (batch >= 0 && part.smoothing.is_present()) {
    const auto factors = load_vector(part.smoothing.row(head) + column, 0, part.size - column);
    QK_UNROLL for (int at = 0; at < vector_size; ++at) {
      if (column + at >= part.size) continue;
      vector.at[at] *= role == Problem::keys ? 1 / factors.at[at] : factors.at[at];
    }
  }
  const MagnitudeBits amax =
      largest_in_row<Config::Target::wave_size>(amax_of(vector), lanes.lanes());
  if (batch < 0) return;

  const HeadOutput& output = part.output;
  if (output.has_codes) {
    store_vector(output.values.row<typename Config::Codes>(batch, place, head) + column, vector,
                 part.size - column, output.multiplier(batch, place, head, amax, column == 0));
  } else {
    store_vector(output.values.row<Input>(batch, place, head) + column, vector, part.size - column);
  }
}

template <class Config>
__global__ void __launch_bounds__(append_threads) append_paired(const AppendParameters parameters) {
  const AppendKvProblem& problem = parameters.problem;
  const auto [role, token, index, lanes] = parameters.coord();
  const int start = 2 * lanes.column();
  pdl_wait_and_release();
  if (token < problem.tokens && start < problem.parts[role].size) {
    append_pairs<Config>(problem, parameters.index_error, role, token, index * paired_heads, start);
  }
}

template <class Config>
struct AppendKv {
  using Problem = AppendKvProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& call) {
    AppendParameters parameters{
        .first_block = 0, .by_role = {}, .problem = problem, .index_error = call.index_error};
    const bool is_paired = has_paired_vectors(problem);
    std::int64_t blocks = 0;
    for (int role = 0; role < Problem::roles; ++role) {
      const Problem::Part& part = problem.parts[role];
      const RowLanes lanes(is_paired ? part.size / 2 : part.size);
      const int lane_groups = ceil_div(part.heads, is_paired ? paired_heads : 1);
      parameters.by_role[role] = {blocks, lanes, Divisor(std::max(lane_groups, 1))};
      blocks += ceil_div(std::int64_t{problem.tokens} * lane_groups, append_threads >> lanes.shift);
    }
    using Target = typename Config::Target;
    if (is_paired) {
      launch_blocks<Target, append_paired<Config>>(blocks, append_threads, call, parameters);
    } else {
      launch_blocks<Target, append_rows<Config>>(blocks, append_threads, call, parameters);
    }
  }
};

}  // namespace quantkernels::gpu::portable::heads
