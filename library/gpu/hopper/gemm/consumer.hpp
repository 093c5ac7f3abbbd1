// A warpgroup that computes its part of each GEMM tile: the main loops.
#pragma once

#include "gpu/common/gemm_epilogue.hpp"
#include "gpu/hopper/gemm/epilogue.hpp"

namespace quantkernels::gpu::hopper::gemm {

template <class Shape>
class Consumer {
 public:
  QK_DEVICE Consumer(const Parameters& parameters, SharedStorage<Shape>& shared, int index)
      : shared_(shared),
        problem_(parameters.problem),
        cluster_blocks_(parameters.schedule.cluster.blocks()),
        index_(index),
        quad_(pinned((Shape::first_row(index) * 2 + thread_index() % warpgroup_size) / 4)),
        operands_(shared.operand_pipeline),
        epilogue_scales_(shared.epilogue_pipeline),
        output_(parameters, shared, index) {}

  QK_DEVICE void compute(const Work& work, int k_blocks) {
    Accumulators accumulators{};
    if constexpr (Shape::accumulation == Accumulation::in_place) {
      accumulate_in_place(accumulators, k_blocks);
    } else if constexpr (Shape::rows == warpgroup_rows) {
      promote_in_pairs(accumulators, k_blocks);
    } else {
      promote_singly(accumulators, k_blocks);
    }
    // The loops leave their last stage unreleased, as the staging tiles may borrow it.
    const int last_stage = operands_.stage();
    Shape::borrowed_tiles > 0 ? operands_.skip() : release_stage();

    epilogue_scales_.wait_until_full();
    with_staging_type<typename Shape::Sum>(problem_, [&]<class Element>(Element) {
      output_.template store<Element>(work, last_stage, [&](int row_block) {
        return finish<Element>(accumulators[row_block], row_block);
      });
    });
    epilogue_scales_.release();
  }

 private:
  using RowBlock = Accumulator<Shape::own_columns, typename Shape::Sum>;
  using Accumulators = RowBlock[Shape::row_blocks];
  using Results = typename StagingWriter<Shape>::Results;
  using MmaResult = Accumulator<Shape::own_columns, SumOf<typename Shape::A>>;

  /// A thread's scales for one k-block.
  struct Scales {
    Vector<float, Shape::quad_rows> rows;
    float block;
    const float2* columns;
  };

  /// One k-block's MMA stays in flight while the next is issued.
  QK_DEVICE void accumulate_in_place(Accumulators& accumulators, int k_blocks) {
    static_assert(Shape::row_blocks == 1);
    Cursor ahead = operands_;
    accumulators[0].pin();
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      start(accumulators[0], ahead.wait_until_full());
      ahead.skip();
      mma_wait<1>();
      if (k_block > 0) release_stage();
    }
    mma_wait<0>(accumulators[0]);
  }

  /// While this warpgroup promotes an MMA's result to fp32, the other's MMA runs. The tensor cores
  /// idle if anything but promotion comes between two MMAs, so all else overlaps one.
  ///
  /// After a change, check two things in the SASS, each worth a few percent: an accumulator and its
  /// MMA result lie in different register banks (one odd, one even), and the descriptors stay in
  /// uniform registers (no R2UR).
  QK_DEVICE void promote_singly(Accumulators& accumulators, int k_blocks) {
    constexpr int last_row_block = Shape::row_blocks - 1;
    Cursor ahead = operands_;
    int stage = ahead.wait_until_full();
    MmaResult partial;
    start(partial, stage);
    Scales scales = scales_in(stage);
#pragma unroll 1
    while (true) {
      QK_UNROLL for (int row_block = 0; row_block < last_row_block; ++row_block) {
        add(accumulators, partial, scales, row_block);
        start(partial, stage, row_block + 1);
      }
      if (--k_blocks == 0) break;
      ahead.skip();
      stage = ahead.wait_until_full();
      add(accumulators, partial, scales, last_row_block);
      start(partial, stage);
      release_stage();
      scales = scales_in(stage);
    }
    add(accumulators, partial, scales, last_row_block);
  }

  /// A small MMA is mostly latency, so two are kept in flight.
  QK_DEVICE void promote_in_pairs(Accumulators& accumulators, int k_blocks) {
    MmaResult first, second;
#pragma unroll 1
    for (; k_blocks > 2; k_blocks -= 2) {
      const Cursor next = operands_.next();
      start(first, operands_.wait_until_full());
      start(second, next.wait_until_full());
      const Scales first_scales = scales_in(operands_.stage());
      const Scales second_scales = scales_in(next.stage());
      add<1>(accumulators, first, first_scales);
      release_stage();
      add(accumulators, second, second_scales);
      release_stage();
    }
#pragma unroll 1
    for (; k_blocks > 0; --k_blocks) {
      start(first, operands_.wait_until_full());
      add(accumulators, first, scales_in(operands_.stage()));
      if (k_blocks > 1) release_stage();
    }
  }

  QK_DEVICE void start(MmaResult& partial, int stage, int row_block = 0) const {
    const auto& tiles = shared_.stages[stage];
    mma_async(partial, k_major(tiles.a, Shape::first_row(index_) + row_block * warpgroup_rows),
              k_major(tiles.b, Shape::first_column(index_)),
              Shape::accumulation == Accumulation::in_place);
  }

  QK_DEVICE void release_stage() { operands_.release_to(cluster_blocks_); }

  QK_DEVICE Scales scales_in(int stage) const {
    if constexpr (Shape::has_block_scales) {
      const BlockScales<Shape>& scales = shared_.scales[stage];
      return {reinterpret_cast<const decltype(Scales::rows)*>(scales.a)[quad_],
              Shape::accumulation == Accumulation::block_scaled ? scales.b[index_] : 1,
              reinterpret_cast<const float2*>(scales.b + Shape::first_column(index_))};
    } else {
      return {};
    }
  }

  /// Waits for an MMA, which `pending` others follow, and promotes it. Going row by row keeps a
  /// row's scale in the operand cache: the register banks cannot serve three operands a cycle.
  template <int pending = 0>
  QK_DEVICE void add(Accumulators& accumulators, MmaResult& partial, const Scales& scales,
                     int row_block = 0) const {
    mma_wait<pending>(partial);
    QK_UNROLL for (int index = 0; index < thread_rows * MmaResult::lane_columns; ++index) {
      const int row = index / MmaResult::lane_columns;
      const int j = index % MmaResult::lane_columns;
      auto value = static_cast<float>(partial(row, j));
      if constexpr (Shape::accumulation == Accumulation::fully_scaled) {
        const float2 pair = scales.columns[j / 2 * 4 + quad_lane()];
        value *= j % 2 == 0 ? pair.x : pair.y;
      }
      const float scale = Shape::has_block_scales
                              ? scales.rows.at[row_block * thread_rows + row] * scales.block
                              : 1;
      accumulators[row_block](row, j) = fmaf(value, scale, accumulators[row_block](row, j));
    }
  }

  /// Applies the per-tensor or per-channel scales, and the bias.
  template <class Element>
  QK_DEVICE Results finish(RowBlock& accumulators, int row_block) const {
    if constexpr (Shape::has_block_scales) {
      if (problem_.bias_type == DType::none) return accumulators;
    }
    const EpilogueScales<Shape>& epilogue_scales =
        shared_.epilogue_scales[epilogue_scales_.stage()];
    const auto* pairs =
        reinterpret_cast<const float4*>(epilogue_scales.columns + Shape::first_column(index_));
    const float* row_scales =
        epilogue_scales.row_scales + Shape::first_row(index_) + row_block * warpgroup_rows;
    Results results;
    accumulators.for_each([&](auto sum, int row, int j) {
      const float4 pair = pairs[j / 2 * 4 + quad_lane()];
      const float bias = j % 2 == 0 ? pair.y : pair.w;
      float& result = results(row, j);
      if constexpr (std::is_integral_v<Element>) {
        result = __uint_as_float(static_cast<unsigned>(sum) + __float_as_uint(bias));
      } else if constexpr (Shape::has_block_scales) {
        result = sum + bias;
      } else {
        result = scale_and_add(static_cast<float>(sum), row_scales[row_of_thread(row)],
                               j % 2 == 0 ? pair.x : pair.z, bias);
      }
    });
    return results;
  }

  SharedStorage<Shape>& shared_;
  const GemmProblem& problem_;
  int cluster_blocks_;
  int index_;  ///< Among the consumers.
  int quad_;   ///< The thread's, as `BlockScales` counts them.
  Cursor<Shape::stages> operands_;
  Cursor<Shape::epilogue_stages> epilogue_scales_;
  StagingWriter<Shape> output_;
};

}  // namespace quantkernels::gpu::hopper::gemm
