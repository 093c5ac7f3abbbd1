// append_kv on any GPU. A block takes some rows of q, of k or of v.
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
  struct Share {
    std::int64_t first_block;
    RowLanes lanes;
    Divisor seats;  ///< A token's rows of lanes
  };

  /// A thread's part of the work, which may lie past the last token or column.
  struct Seat {
    int role;
    int token;
    int index;  ///< Among the token's seats
    RowLanes lanes;
  };

  QK_DEVICE Seat seat() const {
    using Problem = AppendKvProblem;
    const std::int64_t block = first_block + block_index();
    const int role = block < shares[Problem::keys].first_block     ? Problem::queries
                     : block < shares[Problem::values].first_block ? Problem::keys
                                                                   : Problem::values;
    const auto& [first, lanes, seats] = shares[role];
    const auto row = seats.divide((block - first) * (append_threads >> lanes.shift) + lanes.row());
    return {role, static_cast<int>(row.quotient), static_cast<int>(row.remainder), lanes};
  }

  std::int64_t first_block;
  Share shares[AppendKvProblem::roles];
  AppendKvProblem problem;
  IndexErrorFlag index_error;
};

template <int count, class Input>
QK_DEVICE Run<count> load_table(const RotaryEmbedding& rotary, const RotaryTable& table,
                                std::int64_t position, int pair) {
  return rotary.is_fp32
             ? load_run<count>(table.row<float>(position) + pair, -pair, rotary.pairs - pair)
             : load_run<count>(table.row<Input>(position) + pair, -pair, rotary.pairs - pair);
}

template <class Input>
QK_DEVICE void turn_neighbours(Run<>& run, const RotaryEmbedding& rotary, std::int64_t position,
                               int column) {
  constexpr int pairs = run_columns / 2;
  const int first = (column - rotary.first_column) / 2;
  const auto cos = load_table<pairs, Input>(rotary, rotary.cos, position, first);
  const auto sin = load_table<pairs, Input>(rotary, rotary.sin, position, first);
  QK_UNROLL for (int at = 0; at < pairs; ++at) {
    if (first + at < 0 || first + at >= rotary.pairs) continue;
    const float x = run.at[2 * at];
    const float y = run.at[2 * at + 1];
    run.at[2 * at] = x * cos.at[at] - y * sin.at[at];
    run.at[2 * at + 1] = y * cos.at[at] + x * sin.at[at];
  }
}

/// `from` is where the run came from. It may reach into both halves.
template <class Input>
QK_DEVICE void turn_halves(Run<>& run, const Input* from, const RotaryEmbedding& rotary,
                           std::int64_t position, int column) {
  const int offset = column - rotary.first_column;
#pragma unroll 1
  for (int half = offset < rotary.pairs ? 0 : 1; half < 2; ++half) {
    const int first = offset - half * rotary.pairs;
    if (first <= -run_columns || first >= rotary.pairs) return;
    const int direction = half == 0 ? 1 : -1;
    const auto other = load_run(from + direction * rotary.pairs, -first, rotary.pairs - first);
    const auto cos = load_table<run_columns, Input>(rotary, rotary.cos, position, first);
    const auto sin = load_table<run_columns, Input>(rotary, rotary.sin, position, first);
    QK_UNROLL for (int at = 0; at < run_columns; ++at) {
      if (first + at < 0 || first + at >= rotary.pairs) continue;
      const float turned = other.at[at] * sin.at[at];
      run.at[at] = run.at[at] * cos.at[at] + (half == 0 ? -turned : turned);
    }
  }
}

QK_DEVICE void spoil(Run<>& run, IndexErrorFlag flag, IndexError error) {
  flag.raise(error);
  QK_UNROLL for (float& value : run.at) value = NAN;
}

template <class Input>
QK_DEVICE void turn(Run<>& run, const Input* from, const AppendParameters& parameters, int token,
                    int column) {
  const RotaryEmbedding& rotary = parameters.problem.rotary;
  const std::int64_t position = rotary.position_of(token);
  if (position < 0) {
    spoil(run, parameters.index_error, IndexError::position);
  } else if (rotary.is_interleaved) {
    turn_neighbours<Input>(run, rotary, position, column);
  } else {
    turn_halves(run, from, rotary, position, column);
  }
}

/// Its barrier also lets a row be written over what its other lanes have read.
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
  const auto [role, token, head, lanes] = parameters.seat();
  const Problem::Part& part = problem.parts[role];
  const int column = lanes.column();
  join_stream();

  const bool exists = token < problem.tokens && column < part.size;
  const auto [batch, place, has_bad_slot] =
      exists ? problem.destination(role, token) : Destination{-1, 0, false};
  const Input* from = part.input.row<const Input>(0, token, head) + column;
  Run<> run = load_run(from, 0, exists ? part.size - column : 0);
  if (has_bad_slot) spoil(run, parameters.index_error, IndexError::slot);
  if (role != Problem::values) {
    if (batch >= 0 && problem.rotary.positions.is_present()) {
      turn(run, from, parameters, token, column);
    }
    rotate<1>(&run, problem.hadamard, column);
  }
  if (batch >= 0 && role == Problem::keys && problem.k_mean.is_present) {
    subtract(run, load_run(problem.k_mean.address(token, head) + column, 0, part.size - column));
  }
  const MagnitudeBits amax = largest_in_row<Config::Target::wave_size>(amax_of(run), lanes.lanes());
  if (batch < 0) return;

  const HeadOutput& output = part.output;
  if (output.has_codes) {
    store_run(output.values.row<typename Config::Codes>(batch, place, head) + column, run,
              part.size - column, output.multiplier(batch, place, head, amax, column == 0));
  } else {
    store_run(output.values.row<Input>(batch, place, head) + column, run, part.size - column);
  }
}

template <class Config>
__global__ void __launch_bounds__(append_threads)
    append_paired_runs(const AppendParameters parameters) {
  const AppendKvProblem& problem = parameters.problem;
  const auto [role, token, index, lanes] = parameters.seat();
  const int start = 2 * lanes.column();
  join_stream();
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
        .first_block = 0, .shares = {}, .problem = problem, .index_error = call.index_error};
    const bool is_paired = has_paired_runs(problem);
    std::int64_t blocks = 0;
    for (int role = 0; role < Problem::roles; ++role) {
      const Problem::Part& part = problem.parts[role];
      const RowLanes lanes(is_paired ? part.size / 2 : part.size);
      const int seats = ceil_div(part.heads, is_paired ? paired_heads : 1);
      parameters.shares[role] = {blocks, lanes, Divisor(std::max(seats, 1))};
      blocks += ceil_div(std::int64_t{problem.tokens} * seats, append_threads >> lanes.shift);
    }
    using Target = typename Config::Target;
    if (is_paired) {
      launch_blocks<Target, append_paired_runs<Config>>(blocks, append_threads, call, parameters);
    } else {
      launch_blocks<Target, append_rows<Config>>(blocks, append_threads, call, parameters);
    }
  }
};

}  // namespace quantkernels::gpu::portable::heads
