// What the two kernels of attention's backward pass share: their parameters and shared memory.
#pragma once

#include <cstdint>

#include "gpu/common/backward_tile_grid.hpp"
#include "gpu/common/dropout_mask.hpp"
#include "gpu/portable/attention/copy.hpp"
#include "problem/attention_backward.hpp"

namespace quantkernels::gpu::portable::attention_backward {

using attention::RowSource;

struct Parameters {
  Parameters(const AttentionBackwardProblem& backward, void* statistics,
             const BackwardTileGrid& tiles)
      : problem(backward),
        workspace(statistics),
        grid(tiles),
        q(problem.forward.q, problem.forward.head_size, problem.forward.input_type),
        k(problem.forward.k, q.columns, q.type),
        v(problem.forward.v, problem.forward.value_size, q.type),
        grad_out(problem.grad_out, v.columns, q.type) {}

  AttentionBackwardProblem problem;
  void* workspace;
  BackwardTileGrid grid;
  RowSource q, k, v, grad_out;
  std::int64_t first_block = 0;
};

/// Some queries of one head.
struct QueryTile {
  /// Rows past the end repeat the last.
  QK_DEVICE LogitRow operator()(int row) const {
    return {queries.begin + row < queries.end ? queries.begin + row : queries.end - 1, head};
  }

  QueryRange queries;
  int head;
};

template <class Config, class MatrixInstruction = Config::Instruction>
struct Shape {
  using Instruction = MatrixInstruction;
  using Element = Instruction::Element;

  static constexpr int head_size = Config::head_size;
  static constexpr int value_size = Config::value_size;
  static constexpr int queries = Config::queries;
  static constexpr int keys = Config::keys;
  static constexpr int wave_size = Instruction::wave_size;
  static constexpr int waves = 4;
  static constexpr int threads = waves * wave_size;

  /// fp16's P is stored times this, which keeps a long row's out of the subnormals.
  static constexpr float headroom = std::is_same_v<Element, Fp16> ? 0x1p14F : 1.0F;

  /// A wave's rows of a tile's logits, or of their gradients.
  using Scores = WaveTile<Instruction, Instruction::m, keys>;
  template <int rows, int columns>
  using Tile = attention::PaddedTile<Element, rows, columns>;

  struct Shared {
    Tile<queries, head_size> q;
    Tile<queries, value_size> grad_out;
    Tile<keys, head_size> k;
    Tile<keys, value_size> v;
    Tile<queries, keys> probs;
    Tile<queries, keys> grad_scores;
    RowStatistics rows[queries];
    DropoutMask<queries, keys> mask;
  };
  static_assert(sizeof(Shared) <= Config::Target::shared_bytes,
                "the tiles must fit in shared memory");

  // The accumulators leave no registers for addresses that are kept across the loops.
  QK_DEVICE static int lane() { return unhoisted_thread_index() % wave_size; }
  QK_DEVICE static int wave() { return unhoisted_thread_index() / wave_size; }
  /// A wave has one MMA's rows of the scores. With few queries, some waves only accumulate.
  QK_DEVICE static bool has_rows() {
    return queries == waves * Instruction::m || first_row_of_wave() < queries;
  }
  QK_DEVICE static int first_row_of_wave() { return wave() * Instruction::m; }
};

}  // namespace quantkernels::gpu::portable::attention_backward
