// wgmma truncates as it adds, which shows in a long sum. So an accumulator is flushed now and then.
#pragma once

#include <bit>

#include "gpu/hopper/attention/softmax.hpp"
#include "gpu/hopper/attention/work.hpp"

namespace quantkernels::gpu::hopper::attention {

/// What the accumulator held waits here, in local memory. Tiles are numbered from the work's first,
/// and are added from its last.
template <class Shape, class Softmax>
class Flushed {
 public:
  /// After `tile` has been multiplied, unless it is tile 0.
  QK_DEVICE void flush_if_due(Softmax& softmax, unsigned tile, const Work& work) {
    if constexpr (Shape::accumulates_in_place) {
      if (tile % period != 0) [[likely]]
        return;
      typename Softmax::PvProduct in_place;
      softmax.finish_pv(in_place);
      restore(softmax, work.key_tiles - tile);
      take_from(softmax.state());
    }
  }

  /// Leaves all that `tiles` have accumulated in `softmax.state()`.
  QK_DEVICE void restore(Softmax& softmax, int tiles) const {
    if constexpr (Shape::accumulates_in_place) {
      softmax.apply_value_scale();
      if (tiles > period) [[unlikely]]
        add_to(softmax.state());
    }
  }

 private:
  using State = typename Softmax::State;
  static constexpr int period = std::bit_floor((Shape::is_fp8 ? 4096U : 16384U) / Shape::keys);

  QK_DEVICE void take_from(State& state) {
    state.output.for_each([&](float& value, int row, int j) {
      output_[row][j] = value;
      value = 0;
    });
    QK_UNROLL for (int row = 0; row < thread_rows; ++row) {
      max_[row] = state.max[row];
      sum_[row] = state.sum[row];
    }
    state.sum = {};
  }

  QK_DEVICE void add_to(State& state) const {
    const PerRow factors = per_row([&](int row) { return fast_exp2(max_[row] - state.max[row]); });
    state.output.for_each(
        [&](float& value, int row, int j) { value = fmaf(output_[row][j], factors[row], value); });
    state.sum = per_row([&](int row) { return fmaf(sum_[row], factors[row], state.sum[row]); });
  }

  volatile float output_[thread_rows][decltype(State::output)::lane_columns];
  volatile float sum_[thread_rows];
  volatile float max_[thread_rows];
};

}  // namespace quantkernels::gpu::hopper::attention
