// Quantises spans: runs of adjacent elements that share a scale. A group of threads, from one lane
// to a whole block, keeps a span in registers between finding its maximum and casting it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "gpu/quantize_launch.hpp"
#include "gpu/quantize_span_share.hpp"

namespace quantkernels::gpu {

inline constexpr int max_span_threads = 1024;

/// The multiplier of a group's span. `largest()` gives the thread's own maximum, if that is needed.
template <class Target, class Share, class Largest>
QK_DEVICE float settle_span(const SpanParameters& parameters, const Share& share,
                            const Largest& largest) {
  const Scaling& scaling = parameters.scaling;
  MagnitudeBits amax = 0;
  if (scaling.needs_amax()) {
    amax = parameters.group_threads > Target::wave_size
               ? largest_in_block<Target::wave_size>(largest(), parameters.threads)
               : largest_in_lanes<Target::wave_size>(largest(), parameters.group_threads);
  }
  return scaling.settle<GlobalAtomics>(share.origin.scale, amax, share.is_leader);
}

template <class Config>
inline constexpr int span_vectors = Config::elements / RealVector<typename Config::Input>::size;

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quantize_spans(const SpanParameters parameters) {
  using Vector = RealVector<typename Config::Input>;
  const SpanShare<typename Config::Input, span_vectors<Config>> share(parameters);
  join_stream();

  Vector real[span_vectors<Config>];
  share.load(parameters.source.input, share.origin.real, real);
  const float multiplier = settle_span<typename Config::Target>(
      parameters, share, [&] { return largest_magnitudes(real).largest(); });
  if (parameters.only_measures()) return;
  share.template store<typename Config::Output>(parameters, real, multiplier);
}

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quantize_gated_spans(const SpanParameters parameters) {
  using Vector = RealVector<typename Config::Input>;
  const SpanShare<typename Config::Input, span_vectors<Config>> share(parameters);
  join_stream();

  Vector gate[span_vectors<Config>];
  Vector up[span_vectors<Config>];
  share.load(parameters.source.input, share.origin.real, gate);
  if (parameters.source.has_up) share.load(parameters.source.up, share.origin.up, up);
  float real[span_vectors<Config>][Vector::size];
  MagnitudeBits largest = 0;
  QK_UNROLL
  for (int vector = 0; vector < span_vectors<Config>; ++vector) {
    if (!share.has(vector)) break;
    QK_UNROLL
    for (int index = 0; index < Vector::size; ++index) real[vector][index] = gate[vector][index];
    activate(parameters.source.activation, real[vector]);
    QK_UNROLL
    for (int index = 0; index < Vector::size; ++index) {
      if (parameters.source.has_up) real[vector][index] *= up[vector][index];
      largest = larger(largest, magnitude_of(real[vector][index]));
    }
  }

  const float multiplier =
      settle_span<typename Config::Target>(parameters, share, [&] { return largest; });
  if (parameters.only_measures()) return;
  share.template store<typename Config::Output>(parameters, real, multiplier);
}

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quant_max_spans(const SpanParameters parameters) {
  using Vector = RealVector<typename Config::Input>;
  const Scaling& scaling = parameters.scaling;
  const SpanShare<typename Config::Input, span_vectors<Config>> share(parameters);
  // The kernel that begins the amax lets this one start only once all earlier work is done. So only
  // the amax has to wait for it.
  if (!parameters.follows_own_kernel) wait_for_previous_kernel();
  let_next_kernel_start();

  Vector real[span_vectors<Config>];
  share.load(parameters.source.input, share.origin.real, real);
  // Without the wait, the first-level cache may hold an earlier multiplier.
  __shared__ float multiplier;
  if (thread_index() == 0) multiplier = load_fresh(scaling.multiplier);
  block_barrier();
  share.template store<typename Config::Output>(parameters, real, multiplier);
  const MagnitudeBits amax = largest_in_block<Config::Target::wave_size>(
      largest_magnitudes(real).largest(), parameters.threads);
  if (thread_index() != 0) return;
  wait_for_previous_kernel();
  GlobalAtomics::raise(scaling.scales, with_canonical_nan(float_of(amax)));
}

/// `Config::elements` is how many values a thread holds, and `Config::threads` the size of a block
/// unless one span needs another.
template <class Config, class SpanProblem, bool is_gated>
struct Spans {
  using Problem = SpanProblem;
  using Target = typename Config::Target;
  using Input = typename Config::Input;
  static constexpr int vector_size = RealVector<Input>::size;
  static constexpr bool is_quant_max = std::is_same_v<Problem, QuantMaxProblem>;
  static_assert(Config::elements % 8 == 0);
  static_assert(Config::threads % 64 == 0 && Config::threads <= max_span_threads);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    const BlockLayout& layout = problem.layout();
    const RealSource& source = problem.source;
    if ((source.activation != Activation::none) != is_gated) {
      return refuse("this instance {} an activation", is_gated ? "needs" : "does not apply");
    }
    if (problem.output_count > 1) return refuse("this instance writes no transposed copy");
    if (layout.is_packed()) return refuse("this instance takes no packed batch");
    if (const Refusal why = check_vectors("input", source.input, sizeof(Input), vector_size, layout,
                                          &Offsets::real))
      return why;
    if (const Refusal why = check_vectors("output", problem.outputs()[0].codes, 1, vector_size,
                                          layout, &Offsets::code))
      return why;
    if (layout.columns.block % vector_size != 0) {
      return refuse("{} adjacent elements share a scale, and this instance needs a multiple of {}",
                    layout.columns.block, vector_size);
    }
    const std::int64_t row_size = std::max<std::int64_t>(layout.columns.size, 1);
    const std::int64_t per_row = row_size / span_of(problem).columns + layout.columns.blocks;
    if (layout.elements() / row_size * per_row > max_spans) {
      return refuse("this instance takes up to about {} blocks", max_spans / 2);
    }
    if (!source.has_up) return {};
    return check_vectors("up", source.up, sizeof(Input), vector_size, layout, &Offsets::up);
  }

  static double cost(const Problem& problem, const DeviceProperties&) {
    const TileShape span = span_of(problem);
    const bool measures_first = needs_measuring(problem.outputs()[0], span);
    // Each span that is measured costs an atomic, perhaps on the same word as all the others.
    const double atomics = measures_first ? std::min(1.0, span.columns / 4096.0) : 1.0;
    const double used = 1.0 * span.columns / (group_threads(span.columns) * Config::elements);
    return passes_cost(problem, measures_first, atomics * (0.8 + 0.2 * used));
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return amax_workspace_bytes(problem);
  }

  static void run(const Problem& problem, const Launch& call) {
    const auto run_pass = [&](const Pass<1>& pass) {
      const int group = group_threads(pass.outputs[0].tiling.columns.extent);
      const bool is_whole_block = group > Target::wave_size;
      SpanParameters parameters{.threads = is_whole_block ? group : Config::threads,
                                .group_threads = group,
                                .group_shift = static_cast<int>(std::bit_width(group - 1U)),
                                .groups = is_whole_block ? 1 : Config::threads / group,
                                .source = pass.source,
                                .cast = pass.cast,
                                .codes = pass.outputs[0].codes,
                                .scaling = pass.outputs[0].scaling,
                                .grid = SpanGrid(pass.outputs[0].tiling)};
      if constexpr (is_quant_max) parameters.follows_own_kernel = needs_amax_begun(problem.scalars);
      launch_blocks<Target, kernel()>(ceil_div(pass.tiles(), parameters.groups), parameters.threads,
                                      call, parameters);
    };
    with_amax<Target, Config>(problem, call, [&](const Scaling& multiply) {
      run_passes<1>(problem, problem.outputs(), span_of(problem), multiply,
                    backend<Target, Config>(call, run_pass));
    });
  }

 private:
  static constexpr auto kernel() {
    if constexpr (is_quant_max) {
      return quant_max_spans<Config>;
    } else if constexpr (is_gated) {
      return quantize_gated_spans<Config>;
    } else {
      return quantize_spans<Config>;
    }
  }

  static TileShape span_of(const Problem& problem) {
    const QuantizedOutput& output = problem.outputs()[0];
    const std::int64_t block = output.layout.columns.block;
    const bool is_held_whole =
        output.scale_source == ScaleSource::computed &&
        holds_whole_blocks({1, max_span_threads * Config::elements}, output.layout);
    return {1, static_cast<int>(is_held_whole ? block
                                              : std::min<std::int64_t>(
                                                    block, Config::threads * Config::elements))};
  }

  static int group_threads(int span) {
    const int threads = ceil_div(span, Config::elements);
    return threads > Target::wave_size
               ? round_up(threads, Target::wave_size)
               : static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));
  }
};

template <class Config>
using QuantizeSpans = Spans<Config, QuantizeProblem, false>;
template <class Config>
using QuantizeGatedSpans = Spans<Config, QuantizeProblem, true>;
template <class Config>
using QuantMaxSpans = Spans<Config, QuantMaxProblem, false>;

}  // namespace quantkernels::gpu
