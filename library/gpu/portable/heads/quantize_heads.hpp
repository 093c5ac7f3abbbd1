// quantize_heads on any GPU. A block takes 128 tokens of one head.
#pragma once

#include <algorithm>
#include <cstdint>

#include "generated/targets.hpp"
#include "gpu/common/offset_check.hpp"
#include "gpu/portable/heads/head_pass.hpp"
#include "gpu/portable/heads/wide_heads.hpp"
#include "problem/quantize_heads.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int finish_threads = 256;

/// For heads of one panel, which the block holds in its registers.
template <class Config>
__global__ void __launch_bounds__(panel_lanes* Config::rows_at_once)
    pass_over_heads(const HeadsParameters parameters) {
  constexpr int wave_size = Config::Target::wave_size;
  constexpr int rows_at_once = Config::rows_at_once;
  constexpr int thread_vectors = QuantizeHeadsProblem::tile_tokens / rows_at_once;
  const QuantizeHeadsProblem& problem = parameters.problem;
  const RowLanes lanes = parameters.lanes;
  const std::int64_t unit = parameters.first_block + block_index();
  const std::int64_t tile_index = parameters.heads.divide(unit).quotient;
  const int head = static_cast<int>(parameters.heads.divide(unit).remainder);
  const int column = lanes.column();
  pdl_wait_and_release();
  const TokenTile tile = problem.tile(tile_index);
  const auto token = [&](int index) { return tile.first + index * rows_at_once + lanes.row(); };
  const auto columns = [&](int index) {
    return token(index) < tile.first + tile.tokens ? problem.size - column : 0;
  };

  using Input = typename Config::Input;
  StoredVector<Input> stored[thread_vectors];
  QK_UNROLL for (int index = 0; index < thread_vectors; ++index) {
    const Input* row = problem.input.row<const Input>(tile.sequence, token(index), head);
    stored[index] = StoredVector<Input>::read(row + column, 0, columns(index));
  }
  RowVector<> vectors[thread_vectors];
  // Vectors that rotate together share their signs. More would spill registers.
  using targets::Architecture;
  constexpr Architecture architecture = Config::Target::architecture;
  constexpr int together =
      architecture == Architecture::ampere || architecture == Architecture::ada ? 1 : 2;
  QK_UNROLL for (int first = 0; first < thread_vectors; first += together) {
    QK_UNROLL for (int index = first; index < first + together; ++index) {
      vectors[index] = stored[index].widened();
    }
    rotate<together>(vectors + first, problem.hadamard, column);
  }
  if (parameters.pass == HeadPass::sum_columns) {
    RowVector<> own{};
    QK_UNROLL for (const RowVector<>& vector : vectors) add(own, vector);
    sum_columns<rows_at_once>(own, lanes, problem.size,
                              static_cast<float*>(parameters.scratch) + unit * problem.size);
    return;
  }

  if (problem.mean.is_present) {
    // A column at a time, since a whole vector of means would not fit the registers.
    const float* means = problem.mean.address(tile.sequence, head) + column;
    QK_UNROLL for (int at = 0; at < vector_size; ++at) {
      const float mean = at < columns(0) ? means[at] : 0.0F;
      QK_UNROLL for (int index = 0; index < thread_vectors; ++index) {
        if (columns(index) > 0) vectors[index].at[at] -= mean;
      }
    }
  }
  if (problem.factors.is_present()) {
    const float* factors = problem.factors.row(head) + column;
    QK_UNROLL for (int at = 0; at < vector_size; ++at) {
      const float factor = at < columns(0) ? factors[at] : 1.0F;
      QK_UNROLL for (RowVector<>& vector : vectors) vector.at[at] *= factor;
    }
  }
  const bool is_per_token = problem.reach == ScaleReach::token;
  const bool computes_shared = problem.output.computes_scales && !is_per_token;
  MagnitudeBits amax = 0;
  if (computes_shared || parameters.pass == HeadPass::find_amax) {
    QK_UNROLL for (const RowVector<>& vector : vectors) amax = larger(amax, amax_of(vector));
    amax = largest_in_block<wave_size>(amax, rows_at_once << lanes.shift);
  }
  if (parameters.pass == HeadPass::find_amax) {
    if (thread_index() == 0) static_cast<MagnitudeBits*>(parameters.scratch)[unit] = amax;
    return;
  }

  float multiplier = 0;
  if (computes_shared || (!is_per_token && tile.tokens > 0)) {
    multiplier = problem.multiplier(tile_index, tile, tile.first, head, amax, thread_index() == 0);
  }
  QK_UNROLL for (int index = 0; index < thread_vectors; ++index) {
    if (is_per_token) amax = largest_in_lanes<wave_size>(amax_of(vectors[index]), lanes.lanes());
    if (columns(index) <= 0) continue;
    if (is_per_token) {
      multiplier = problem.multiplier(tile_index, tile, token(index), head, amax, column == 0);
    }
    auto* to = problem.output.values.row<typename Config::Codes>(tile.sequence, token(index), head);
    store_vector(to + column, vectors[index], columns(index), multiplier);
  }
}

/// Turns what a pass left into means, or into one wide scale.
template <class Target>
__global__ void __launch_bounds__(finish_threads) finish_pass(const HeadsParameters parameters) {
  const QuantizeHeadsProblem& problem = parameters.problem;
  const std::int64_t block = parameters.first_block + block_index();
  pdl_wait_and_release();
  if (parameters.pass == HeadPass::sum_columns) {
    const std::int64_t index = block * finish_threads + thread_index();
    if (index < problem.mean_count()) {
      problem.finish_mean(index, static_cast<const float*>(parameters.scratch));
    }
    return;
  }
  const MagnitudeBits share = problem.wide_amax(
      block, static_cast<const MagnitudeBits*>(parameters.scratch), thread_index(), finish_threads);
  const MagnitudeBits amax = largest_in_block<Target::wave_size>(share, finish_threads);
  if (thread_index() == 0) problem.finish_wide_scale(block, amax);
}

template <class Config>
struct QuantizeHeads {
  using Problem = QuantizeHeadsProblem;
  using Target = typename Config::Target;
  static_assert(Config::rows_at_once == 16 || Config::rows_at_once == 32);
  static_assert(2 * Config::rows_at_once % Target::wave_size == 0, "blocks are whole waves");

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }
  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return problem.scratch_words() * sizeof(float);
  }

  static void run(const Problem& problem, const Launch& call) {
    HeadsParameters parameters{.first_block = 0,
                               .pass = {},
                               .lanes = RowLanes(std::min(problem.size, panel_columns)),
                               .heads = Divisor(std::max(problem.heads, 1)),
                               .scratch = call.workspace,
                               .problem = problem};
    const auto run_pass = [&](HeadPass pass, std::int64_t finishing_blocks) {
      parameters.pass = pass;
      if (problem.size <= panel_columns) {
        launch_blocks<Target, pass_over_heads<Config>>(
            problem.units(), Config::rows_at_once << parameters.lanes.shift, call, parameters);
      } else {
        launch_blocks<Target, pass_over_wide_heads<Config>>(problem.units(), wide_threads, call,
                                                            parameters);
      }
      launch_blocks<Target, finish_pass<Target>>(finishing_blocks, finish_threads, call,
                                                 parameters);
    };
    if (problem.computes_mean) {
      run_pass(HeadPass::sum_columns, ceil_div(problem.mean_count(), finish_threads));
    }
    if (problem.computes_wide_scales) run_pass(HeadPass::find_amax, problem.wide_scale_count());
    run_pass(HeadPass::write_codes, 0);
    if (!problem.cu_seqlens.is_present()) return;
    report_bad_offsets<Target>({.offsets = problem.cu_seqlens,
                                .count = problem.batches + 1,
                                .limit = problem.tokens,
                                .error = IndexError::sequence},
                               scales_or_codes(problem), call);
  }

 private:
  static MarkedResult scales_or_codes(const Problem& problem) {
    const HeadTensor& codes = problem.output.values;
    const HeadScales& scales = problem.output.scales;
    const bool is_wide = problem.computes_wide_scales;
    if (!is_wide && !problem.output.computes_scales) {
      return MarkedResult{codes.data, problem.codes_type}
          .add_axis(problem.size, 1)
          .add_axis(problem.heads, codes.head_stride)
          .add_axis(problem.tokens, codes.token_stride);
    }
    return MarkedResult{const_cast<float*>(scales.data), DType::fp32}
        .add_axis(is_wide ? problem.scale_heads : problem.heads, scales.head_stride)
        .add_axis(is_wide ? problem.scale_batches : scales.rows, scales.batch_stride);
  }
};

}  // namespace quantkernels::gpu::portable::heads
