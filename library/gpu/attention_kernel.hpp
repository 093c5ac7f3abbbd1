// The portable attention kernel. A block takes one tile of queries, and a wave some of its rows.
#pragma once

#include <cstdint>
#include <numbers>

#include "gpu/attention_rows.hpp"
#include "gpu/shared_tile.hpp"
#include "gpu/wave_tile.hpp"
#include "numerics/integers.hpp"
#include "problem/attention.hpp"
#include "problem/built_types.hpp"

namespace quantkernels::gpu {

/// What a kernel's code depends on. The scale modes differ only in strides, and share one kernel.
template <class Target, class InputType, class InstructionType, int head_columns, int query_rows,
          int key_rows, int waves>
struct AttentionShape {
  using Input = InputType;
  using Instruction = InstructionType;
  static constexpr int head_size = head_columns;
  static constexpr int queries = query_rows;
  static constexpr int keys = key_rows;
  static constexpr int wave_queries = queries / waves;
  static constexpr int threads = waves * Instruction::wave_size;
  static constexpr bool has_scales = sizeof(Input) == 1;

  template <int rows>
  using Tile = SharedTile<typename Instruction::Element, rows, head_size>;
  template <int rows>
  using Copy = TileCopy<Input, Tile<rows>, threads>;

  struct Shared {
    union {
      Tile<queries> q;
      SharedTile<float, queries, head_size / 2> half_of_output;
    };
    Tile<keys> k;
    Tile<keys> v;
  };

  static_assert(Instruction::wave_size == Target::wave_size);
  static_assert(sizeof(Shared) <= Target::shared_bytes, "the tiles must fit in shared memory");
  static_assert(queries % (waves * Instruction::m) == 0, "a wave takes whole instructions' rows");
  static_assert(attention_scale_block % wave_queries == 0, "a wave's queries share one scale");
  static_assert(attention_scale_block % keys == 0, "a tile's keys share one scale");
};

struct AttentionParameters {
  AttentionProblem problem;
  std::int64_t first_tile;  ///< This launch's, among the query tiles of all heads and batches.
};

/// A head's tiles are neighbours, so that they find its keys in the cache. The last comes first,
/// because under a causal mask it takes longest.
template <int tile_queries>
QK_DEVICE QueryRows query_tile(const AttentionProblem& problem, std::int64_t index) {
  const int tiles = ceil_div(problem.queries, tile_queries);
  const std::int64_t head = index / tiles;
  return {.batch = static_cast<int>(head / problem.heads),
          .head = static_cast<int>(head % problem.heads),
          .first = (tiles - 1 - static_cast<int>(index % tiles)) * tile_queries};
}

template <class Input>
QK_DEVICE GlobalMatrix<const Input> head_matrix(const HeadTensor& tensor, int batch, int head,
                                                int tokens, int size) {
  return {tensor.row<const Input>(batch, 0, head), tensor.token_stride, tokens, size};
}

/// Writes a tile of the output, in whichever of the types the problem asks for.
template <int threads, class Out, class... Others, class Tile>
QK_DEVICE void store_output(const Tile& tile, const AttentionProblem& problem, QueryRows where,
                            int column) {
  if constexpr (is_built<dtype_of<Out>>) {
    if (problem.out_type == dtype_of<Out>) {
      Out* corner = problem.out.row<Out>(where.batch, where.first, where.head) + column;
      store_tile<threads>(
          tile, GlobalMatrix<Out>{corner, problem.out.token_stride, problem.queries - where.first,
                                  problem.value_size - column});
    }
  }
  if constexpr (sizeof...(Others) > 0)
    store_output<threads, Others...>(tile, problem, where, column);
}

// Without the 1, nvcc gives up registers for an occupancy that it does not reach.
template <class Shape>
__global__ void __launch_bounds__(Shape::threads, 1)
    attention_kernel(const AttentionParameters parameters) {
  using Input = Shape::Input;
  using Instruction = Shape::Instruction;
  using Softmax = RunningSoftmax<Instruction, Shape::wave_queries, Shape::keys>;
  using QueryCopy = Shape::template Copy<Shape::queries>;
  using KeyCopy = Shape::template Copy<Shape::keys>;
  const AttentionProblem& problem = parameters.problem;
  auto& shared = shared_memory<typename Shape::Shared>();

  const auto [batch, head, block_query] =
      query_tile<Shape::queries>(problem, parameters.first_tile + block_index());
  const int kv_head = problem.kv_head(head);
  const int wave_row = thread_index() / Instruction::wave_size * Shape::wave_queries;
  const int wave_query = block_query + wave_row;
  const auto or_last = [&](int query) {
    return query < problem.queries ? query : problem.queries - 1;
  };
  const int key_end = problem.key_end(or_last(block_query + Shape::queries - 1));

  QueryCopy queries(shared.q,
                    head_matrix<Input>(problem.q, batch, head, problem.queries, problem.head_size));
  KeyCopy keys(shared.k, head_matrix<Input>(problem.k, batch, kv_head, key_end, problem.head_size));
  KeyCopy values(shared.v,
                 head_matrix<Input>(problem.v, batch, kv_head, key_end, problem.value_size));
  queries.start(block_query);
  keys.start(0);
  queries.finish();
  keys.finish();

  const float query_scale =
      Shape::has_scales ? problem.q_scales.at(batch, or_last(wave_query), head) : 1.0F;
  const float base2_scale = problem.softmax_scale * std::numbers::log2e_v<float>;
  // Folded into V's scale, which could otherwise overflow the sums.
  constexpr float unit = Shape::has_scales ? Softmax::Weights::unit : 1.0F;
  Softmax softmax;
  RunningOutput<Instruction, Shape::wave_queries, Shape::head_size> output;

  // V loads while K is in use, and the next K while V is.
  for (int key = 0; key < key_end; key += Shape::keys) {
    const float key_scale = Shape::has_scales ? problem.k_scales.at(batch, key, kv_head) : 1.0F;
    const float value_scale = Shape::has_scales ? problem.v_scales.at(batch, key, kv_head) : 1.0F;

    block_barrier();
    values.start(key);
    auto scores =
        multiply_transposed<Instruction, Shape::wave_queries>(shared.q, wave_row, shared.k);
    values.finish();

    block_barrier();
    keys.start(key + Shape::keys);
    scale_and_mask(scores, query_scale * key_scale * base2_scale, problem, wave_query, key);
    output.add(softmax.update(scores), shared.v, problem.value_size, value_scale * unit);
    keys.finish();
  }

  softmax.store_lse(problem, {batch, head, wave_query});
  output.normalize(softmax, unit);
  // By way of shared memory, so that neighbouring threads write neighbouring elements.
  QK_UNROLL for (int column = 0; column < Shape::head_size; column += Shape::head_size / 2) {
    block_barrier();
    output.rows().store(shared.half_of_output, wave_row, column);
    block_barrier();
    store_output<Shape::threads, float, Fp16, Bf16>(shared.half_of_output, problem,
                                                    {batch, head, block_query}, column);
  }
}

}  // namespace quantkernels::gpu
