// The kernel that activates, gates or quantises the sums that a GEMM's main kernel left in the
// workspace, and adds those of split-K on the way.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "formats/chosen_type.hpp"
#include "formats/scales.hpp"
#include "gpu/arch/maximum.hpp"
#include "gpu/common/gemm_tiles.hpp"
#include "gpu/common/sigmoid_activation.hpp"
#include "gpu/common/split_k.hpp"
#include "numerics/activations.hpp"
#include "problem/gemm.hpp"

namespace quantkernels::gpu::inline common {

/// A block takes a tile of out that is one block of scales wide, and each 32 lanes a row of it.
struct NonlinearEpilogue {
  static constexpr int threads = 128;
  static constexpr int width = 4;  ///< A lane's adjacent columns.
  static constexpr int row_lanes = gemm_scale_block / width;
  static constexpr int rows = 32;
  using Schedule = TileSchedule<rows, gemm_scale_block, false>;
  using Values = float[width];

  /// With the sums' way to memory and back. A block waits for each few of its rows in turn.
  static double microseconds(const GemmProblem& problem, const DeviceProperties& device) {
    const int turns = ceil_div(std::min(problem.m, rows), threads / row_lanes);
    const double bytes = static_cast<double>(partial_sums_bytes<float>(problem, 1));
    return device.model.launch_time + turns + 2 * bytes / device.dram_rate();
  }

  GemmProblem problem;
  Matrices sums;  ///< The first split's.
  int splits;
  Schedule schedule;
  std::int64_t first_block;  ///< This launch's.
};

/// A lane's adjacent columns of a × bᵀ + bias. Those past N are 0.
template <class Sum>
class LinearColumns {
  static constexpr int width = NonlinearEpilogue::width;
  using Sums = Vector<Sum, width>;

 public:
  QK_DEVICE LinearColumns(const NonlinearEpilogue& epilogue, int group, int first)
      : epilogue_(epilogue), group_(group), first_(first) {
    const GemmProblem& problem = epilogue.problem;
    if (first >= problem.n) return;
    scales_ = load_column_scales<width>(problem, group, first);
    QK_UNROLL for (int i = 0; i < width; ++i) {
      if (first + i < problem.n) biases_[i] = load_bias(problem, group, first + i);
    }
  }

  QK_DEVICE void load(int row, float row_scale, NonlinearEpilogue::Values& values) const {
    const int n = epilogue_.problem.n;
    const bool is_vector = (n | first_) % width == 0 && first_ < n;
    const Sums sums = add_splits<4>(epilogue_.sums.at<const Sum>(group_, row, first_),
                                    epilogue_.sums.group_stride * epilogue_.problem.groups,
                                    epilogue_.splits, [&](const Sum* from) {
                                      if (is_vector) return *reinterpret_cast<const Sums*>(from);
                                      Sums some{};
                                      QK_UNROLL for (int i = 0; i < width; ++i) {
                                        if (first_ + i < n) some.at[i] = from[i];
                                      }
                                      return some;
                                    });
    QK_UNROLL for (int i = 0; i < width; ++i) {
      values[i] =
          scale_and_add(static_cast<float>(sums.at[i]), row_scale, scales_.at[i], biases_[i]);
    }
  }

 private:
  const NonlinearEpilogue& epilogue_;
  int group_;
  int first_;
  Vector<float, width> scales_{};
  float biases_[width]{};
};

/// Sorts the two runs of `first_b_row` into gate and up values.
QK_DEVICE void deinterleave(NonlinearEpilogue::Values& gate, NonlinearEpilogue::Values& up) {
  constexpr int width = NonlinearEpilogue::width;
  float both[2 * width];
  QK_UNROLL for (int i = 0; i < width; ++i) both[i] = gate[i], both[width + i] = up[i];
  QK_UNROLL for (int i = 0; i < width; ++i) gate[i] = both[2 * i], up[i] = both[2 * i + 1];
}

/// With the same bits as a main kernel that does this itself.
QK_DEVICE void activate_gated(Activation activation, NonlinearEpilogue::Values& values,
                              const NonlinearEpilogue::Values& up) {
  if (activation == Activation::none) return;
  const SigmoidActivation of_sigmoid(activation);
  QK_UNROLL for (int i = 0; i < NonlinearEpilogue::width; ++i) {
    values[i] = activation == Activation::gelu
                    ? Activations<ScalarMath>::apply<Activation::gelu>(values[i]) * up[i]
                    : of_sigmoid(values[i], up[i]);
  }
}

/// Reads the scale of a lane's `count` values, or computes and writes it. The whole wave calls it.
template <class Target>
QK_DEVICE float out_scale(const GemmProblem& problem, int group, int row, int column,
                          const NonlinearEpilogue::Values& values, int count) {
  const MatrixScales& scales = problem.out_scales;
  if (scales.data == nullptr) return 1.0F;
  if (problem.scales_given) {
    return count > 0 ? *scales.address(group, row, column >> scales.k_shift) : 1.0F;
  }
  MagnitudeBits amax = 0;
  QK_UNROLL for (int i = 0; i < NonlinearEpilogue::width; ++i) {
    if (i < count) amax = larger(amax, magnitude_of(values[i]));
  }
  amax = largest_in_lanes<Target::wave_size>(amax, NonlinearEpilogue::row_lanes);
  const float scale = ScaleRule{problem.out_largest, false}.scale_for(amax);
  if (count > 0 && column % gemm_scale_block == 0) {
    *scales.address(group, row, column / gemm_scale_block) = scale;
  }
  return scale;
}

template <class Out>
QK_DEVICE void store_first(const NonlinearEpilogue::Values& values, int count, Out* out) {
  constexpr int width = NonlinearEpilogue::width;
  std::uint32_t words[width / per_word<Out>];
  QK_UNROLL for (int i = 0; i < width; i += per_word<Out>) {
    words[i / per_word<Out>] = pack<Out>(&values[i]);
  }
  const auto results = detail::bit_cast<Vector<Out, width>>(words);
  if (count >= width && is_aligned(out, sizeof(results))) {
    *reinterpret_cast<Vector<Out, width>*>(out) = results;
  } else {
    QK_UNROLL for (int i = 0; i < width; ++i) {
      if (i < count) out[i] = results.at[i];
    }
  }
}

template <class Target, class Sum>
__global__ void __launch_bounds__(NonlinearEpilogue::threads)
    nonlinear_epilogue_kernel(const NonlinearEpilogue epilogue) {
  constexpr int width = NonlinearEpilogue::width;
  constexpr int row_lanes = NonlinearEpilogue::row_lanes;
  const GemmProblem& problem = epilogue.problem;
  pdl_wait_and_release();
  const WorkTile tile = epilogue.schedule.tile(problem, epilogue.first_block + block_index());
  if (tile.rows <= 0) return;
  const int column = tile.first_column + thread_index() % row_lanes * width;
  const LinearColumns<Sum> first(epilogue, tile.group, problem.first_b_row(column, width, 0));
  const LinearColumns<Sum> second(
      epilogue, tile.group, problem.is_gated() ? problem.first_b_row(column, width, 1) : problem.n);

#pragma unroll 1
  for (int top = 0; top < tile.rows; top += NonlinearEpilogue::threads / row_lanes) {
    const int place = top + thread_index() / row_lanes;
    const int row = tile.first_row + place;
    const int count = place < tile.rows ? problem.out_columns() - column : 0;
    NonlinearEpilogue::Values values{};
    if (count > 0) {
      const float row_scale = load_row_scale(problem, tile.group, row);
      first.load(row, row_scale, values);
      NonlinearEpilogue::Values up{1, 1, 1, 1};
      if (problem.is_gated()) second.load(row, row_scale, up);
      if (problem.gate == GateLayout::interleaved) deinterleave(values, up);
      activate_gated(problem.activation, values, up);
    }
    const float multiplier =
        1.0F / out_scale<Target>(problem, tile.group, row, column, values, count);
    if (count <= 0) continue;
    QK_UNROLL for (float& value : values) value *= multiplier;
    with_built_type<float, Fp16, Bf16, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, std::int8_t>(
        problem.out_type, [&]<class Out>() {
          store_first(values, count, problem.out.at<Out>(tile.group, row, column));
        });
  }
}

template <class Target, class Sum>
void run_nonlinear_epilogue(const GemmProblem& problem, int splits, const Launch& call) {
  GemmProblem of_out = problem;
  of_out.n = problem.out_columns();
  NonlinearEpilogue epilogue{problem,
                             partial_sums_of<Sum>(problem, call.workspace).out,
                             splits,
                             {of_out, 1, problem.k},
                             0};
  launch_blocks<Target, nonlinear_epilogue_kernel<Target, Sum>>(
      epilogue.schedule.blocks(), NonlinearEpilogue::threads, call, epilogue);
}

/// Follows the kernel that ran `partial_sums_of` a problem that `defers_epilogue`.
template <class Target, class Sum>
void run_deferred_epilogue(const GemmProblem& problem, int splits, const Launch& call) {
  if (!problem.has_nonlinear_epilogue()) {
    reduce_splits<Target, Sum>(problem, splits, call);
  } else if constexpr (!std::is_same_v<Sum, double>) {
    run_nonlinear_epilogue<Target, Sum>(problem, splits, call);
  }
}

}  // namespace quantkernels::gpu::inline common
