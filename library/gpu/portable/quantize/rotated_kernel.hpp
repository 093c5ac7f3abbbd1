// Quantises spans after a Hadamard rotation. A team of 4 or 8 lanes holds 128 columns of a span,
// four vectors each, and a span's teams are one group of threads.
#pragma once

#include <cstdint>

#include "formats/chosen_type.hpp"
#include "gpu/arch/float_maximum.hpp"
#include "gpu/common/rotate.hpp"
#include "gpu/portable/quantize/span_grid.hpp"
#include "gpu/portable/quantize/vectors.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int max_rotated_threads = 1024;
inline constexpr int rotated_vectors = 4;

template <class Input>
using TeamRotation = LaneRotation<RealVector<Input>::size, rotated_vectors>;

/// For rows of equal spans, at the same places in each tensor. That saves a thread about an eighth
/// of its instructions.
struct RegularSpans {
  bool exists = false;
  int row_stride = 0;
  int team_stride = 0;
  int row_scale_stride = 0;
  int span_scale_stride = 0;
  int prefetching_spans = 0;  ///< The first ones, which have a span `ahead` elements further on.
  std::int64_t ahead = 0;
};

struct RotatedParameters {
  std::int64_t first_block = 0;
  int threads;
  DivisorOf<int> group_teams;
  int groups;
  RegularSpans regular;
  /// From one team of a group to the next: along the row, or down to a block's next row.
  Offsets team_strides;
  int team_columns;
  Hadamard hadamard;
  RealSource source;
  CastOptions cast;
  DType output_type;
  void* codes;
  Scaling scaling;
  SpanGrid grid;

  QK_DEVICE bool only_measures() const { return scaling.step == ScaleStep::measure; }
};

/// A thread's vectors of its team's columns.
template <class Target, class Input, Task task>
class RotatedFragment {
 public:
  using Vector = RealVector<Input>;
  using Rotation = TeamRotation<Input>;
  static constexpr int size = Vector::size;
  using Values = float[rotated_vectors * size];

  QK_DEVICE explicit RotatedFragment(const RotatedParameters& parameters)
      : parameters_(parameters) {
    const auto [group, team] = parameters.group_teams.divide(thread_index() / Rotation::lanes);
    const SpanGrid& grid = parameters.grid;
    int index =
        (static_cast<int>(parameters.first_block) + block_index()) * parameters.groups + group;
    const bool exists = group < parameters.groups && index < grid.count;
    // Measuring backward leaves the start in the cache for the pass that follows.
    if (parameters.only_measures()) index = grid.count - 1 - index;
    if (!exists) index = 0;
    const int column = thread_index() % Rotation::lanes * size;
    if (const RegularSpans& regular = parameters.regular; regular.exists) {
      const auto [row, span] = grid.per_row.divide(index);
      const std::int64_t own = wide(row) * wide(regular.row_stride) +
                               wide(span) * wide(grid.extent) +
                               wide(team) * wide(regular.team_stride) + wide(column);
      origin_ = {own, own, own,
                 wide(row) * wide(regular.row_scale_stride) +
                     wide(span) * wide(regular.span_scale_stride)};
      left_ = grid.extent - team * parameters.team_columns;
    } else {
      const Tile tile = grid.span<true>(index);
      origin_ = tile.origin;
      origin_.advance(parameters.team_strides, wide(team), 0);
      origin_.advance({1, 1, 1, 0}, wide(column), 0);
      left_ = tile.columns - team * parameters.team_columns;
    }
    if (!exists) left_ = 0;
    prefetches_ = index < parameters.regular.prefetching_spans;
    group_ = group;
    is_first_ = team == 0 && column == 0;
    exists_ = exists;
  }

  QK_DEVICE void pdl_wait_and_release() const {
    constexpr int thread_bytes = rotated_vectors * sizeof(Vector);
    gpu::pdl_wait_and_release(parameters_.threads * thread_bytes * (has_up() ? 2 : 1), [&] {
#pragma unroll 1
      for (int vector = 0; vector < rotated_vectors && has(vector); ++vector) {
        prefetch_to_l2(input() + vector * Rotation::step);
        if (has_up()) prefetch_to_l2(up() + vector * Rotation::step);
      }
    });
  }

  /// What lies outside the span is 0, as every activation leaves it.
  QK_DEVICE void load(Values& values) const {
    Vector gates[rotated_vectors];
    Vector ups[rotated_vectors]{};
    load_vectors(input(), gates);
    if (has_up()) load_vectors(up(), ups);
    if (prefetches_) prefetch_ahead();
    QK_UNROLL
    for (int vector = 0; vector < rotated_vectors; ++vector) {
      float real[size];
      QK_UNROLL
      for (int index = 0; index < size; ++index) real[index] = gates[vector][index];
      if constexpr (task == Task::gated) activate(parameters_.source.activation, real);
      QK_UNROLL
      for (int index = 0; index < size; ++index) {
        if (has_up()) real[index] *= ups[vector][index];
        values[vector * size + index] = real[index];
      }
    }
  }

  /// The whole block calls `clear_maxima`, and later this. Gives the span's multiplier.
  QK_DEVICE float settle(const Values& values) const {
    MagnitudeBits amax = 0;
    if (parameters_.scaling.needs_amax()) {
      MagnitudeBits halves[2]{};
      QK_UNROLL
      for (int index = 0; index < rotated_vectors * size; ++index) {
        halves[index % 2] = larger_magnitude(halves[index % 2], values[index]);
      }
      amax = larger(halves[0], halves[1]);
      if (parameters_.groups == 1) {
        amax = largest_in_block<Target::wave_size>(amax, parameters_.threads);
      } else {
        QK_UNROLL
        for (int mask = 1; mask < Rotation::lanes; mask *= 2) {
          amax = larger(amax, shuffle_xor(amax, mask));
        }
      }
    }
    if (shares_maxima()) {
      if (thread_index() % Rotation::lanes == 0) raise_shared(group_maximum(), amax);
      block_barrier();
      amax = group_maximum();
    }
    const Scaling& scaling = parameters_.scaling;
    if (scaling.step == ScaleStep::compute) {
      // The usual step, which as a constant sheds the others' branches.
      return Scaling{ScaleStep::compute, scaling.rule, scaling.scales}.settle<GlobalAtomics>(
          origin_.scale, amax, exists_ && is_first_);
    }
    return scaling.settle<GlobalAtomics>(origin_.scale, amax, exists_ && is_first_);
  }

  /// A group need not be whole waves, so that rows of any width keep the lanes busy.
  QK_DEVICE void clear_maxima() const {
    if (!shares_maxima()) return;
    if (is_first_) group_maximum() = 0;
    block_barrier();
  }

  template <class Format>
  QK_DEVICE void store(const Values& values, float multiplier) const {
    std::uint8_t* const first = static_cast<std::uint8_t*>(parameters_.codes) + origin_.code;
    const auto codes = encode<Format, rotated_vectors * size>(
        parameters_.cast, [&](int index) { return values[index] * multiplier; });
    QK_UNROLL
    for (int vector = 0; vector < rotated_vectors; ++vector) {
      Words<size / 4> words;
      QK_UNROLL
      for (int word = 0; word < size / 4; ++word) {
        words.at[word] = codes.at[vector * size / 4 + word];
      }
      if (has(vector)) store_words(first + vector * Rotation::step, words);
    }
  }

 private:
  QK_DEVICE bool has(int vector) const { return vector * Rotation::step < left_; }
  QK_DEVICE bool has_up() const { return task == Task::gated && parameters_.source.has_up; }
  QK_DEVICE bool shares_maxima() const {
    return parameters_.groups > 1 && parameters_.group_teams.value() > 1 &&
           parameters_.scaling.needs_amax();
  }

  QK_DEVICE const Input* input() const {
    return static_cast<const Input*>(parameters_.source.input) + origin_.real;
  }
  QK_DEVICE const Input* up() const {
    return static_cast<const Input*>(parameters_.source.up) + origin_.up;
  }

  QK_DEVICE void load_vectors(const Input* first, Vector (&vectors)[rotated_vectors]) const {
    QK_UNROLL
    for (int vector = 0; vector < rotated_vectors; ++vector) {
      vectors[vector] = {load_if<false>(has(vector), first + vector * Rotation::step)};
    }
  }

  /// Few threads fit, and each computes for long, so their own loads leave the memory idle at
  /// times. Each lane asks for its share of the team's columns.
  QK_DEVICE void prefetch_ahead() const {
    const int shift = thread_index() % Rotation::lanes * (rotated_vectors - 1) * size;
    if (shift >= left_) return;
    prefetch_to_l2(input() + parameters_.regular.ahead + shift);
    if (has_up()) prefetch_to_l2(up() + parameters_.regular.ahead + shift);
  }

  QK_DEVICE std::uint32_t& group_maximum() const {
    __shared__ std::uint32_t maxima[max_rotated_threads / Rotation::lanes / 2];
    return maxima[group_];
  }

  const RotatedParameters& parameters_;
  Offsets origin_;
  int left_;  ///< Columns from the team's first to the span's end: a whole number of steps.
  int group_;
  bool is_first_;  ///< Of its group
  bool exists_;
  bool prefetches_;
};

/// The rotation is most of the code, so all output types share a kernel.
template <class Target, class Input, Task task>
__global__ void __launch_bounds__(max_rotated_threads)
    quantize_rotated(const RotatedParameters parameters) {
  using OwnFragment = RotatedFragment<Target, Input, task>;
  const OwnFragment fragment(parameters);
  fragment.clear_maxima();
  fragment.pdl_wait_and_release();

  typename OwnFragment::Values values;
  fragment.load(values);
  OwnFragment::Rotation::apply(parameters.hadamard, values);
  const float multiplier = fragment.settle(values);
  if (parameters.only_measures()) return;
  with_built_type<std::int8_t, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz, HiF8>(
      parameters.output_type,
      [&]<class Format>() { fragment.template store<Format>(values, multiplier); });
}

}  // namespace quantkernels::gpu::portable::quantize
