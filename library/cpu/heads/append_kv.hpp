// append_kv on the CPU, a token at a time.
#pragma once

#include <cstdint>

#include "cpu/heads/indices.hpp"
#include "cpu/heads/row.hpp"
#include "cpu/threads.hpp"
#include "problem/append_kv.hpp"

namespace quantkernels::cpu::heads {

template <class Config>
class AppendKv {
 public:
  using Problem = AppendKvProblem;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static void run(const Problem& problem, const Launch& launch) {
    check_slots_and_positions(problem);
    parallel_for(problem.tokens, launch.threads, [&](std::int64_t token, int /*worker*/) {
      for (int role = 0; role < Problem::roles; ++role) {
        append(problem, role, static_cast<int>(token));
      }
    });
  }

 private:
  using Input = typename Config::Input;
  using Codes = typename Config::Codes;

  template <class Table>
  static void turn(HeadRow& row, const Rope& rotary, int token) {
    std::int64_t position = rotary.pair_axes.is_present() ? 0 : rotary.position_of(token);
    for (int pair = 0; pair < rotary.pairs; ++pair) {
      if (rotary.pair_axes.is_present()) position = rotary.position_of(token, rotary.axis_of(pair));
      const int column = rotary.first_column + (rotary.is_interleaved ? 2 * pair : pair);
      float& first = row[column];
      float& second = row[column + (rotary.is_interleaved ? 1 : rotary.pairs)];
      const auto cos = static_cast<float>(rotary.cos.row<Table>(position)[pair]);
      const auto sin = static_cast<float>(rotary.sin.row<Table>(position)[pair]);
      const float turned = first * cos - second * sin;
      second = second * cos + first * sin;
      first = turned;
    }
  }

  static void append(const Problem& problem, int role, int token) {
    const auto& [input, output, heads, size, smoothing] = problem.parts[role];
    const auto [batch, place] = problem.destination(role, token);
    const Rope& rotary = problem.rotary;
    for (int head = 0; batch >= 0 && head < heads; ++head) {
      HeadRow row(input.row<const Input>(0, token, head), size);
      if (role != Problem::values && rotary.positions.is_present()) {
        (rotary.is_fp32 ? turn<float> : turn<Input>)(row, rotary, token);
      }
      if (role != Problem::values) row.rotate(problem.hadamard);
      if (role == Problem::keys && problem.k_mean.is_present) {
        row.subtract(problem.k_mean.address(token, head));
      }
      if (smoothing.is_present()) row.multiply(smoothing.row(head), role == Problem::keys);
      if (output.has_codes) {
        row.store(output.values.row<Codes>(batch, place, head),
                  output.multiplier(batch, place, head, row.amax(), true));
      } else {
        row.store(output.values.row<Input>(batch, place, head));
      }
    }
  }
};

}  // namespace quantkernels::cpu::heads
