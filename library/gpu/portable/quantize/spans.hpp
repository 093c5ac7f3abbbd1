// Quantises spans: adjacent elements of a row that share a scale, such as a quantisation group.
// From one lane to a whole block keep a span in registers between finding its amax and casting it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gpu/portable/quantize/launch.hpp"
#include "gpu/portable/quantize/span_fragment.hpp"

namespace quantkernels::gpu::portable::quantize {

inline constexpr int max_span_threads = 1024;

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quantize_spans(const SpanParameters parameters) {
  using OwnFragment = SpanFragment<Config, Task::quantize>;
  const OwnFragment fragment(parameters);
  fragment.pdl_wait_and_release();

  typename OwnFragment::Vector real[OwnFragment::count];
  fragment.load(fragment.input(), real);
  const float multiplier = fragment.settle([&] { return fragment.largest(real); });
  if (!parameters.only_measures()) fragment.store(real, multiplier);
}

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quantize_gated_spans(const SpanParameters parameters) {
  using OwnFragment = SpanFragment<Config, Task::gated>;
  using Vector = typename OwnFragment::Vector;
  const OwnFragment fragment(parameters);
  fragment.pdl_wait_and_release();

  Vector gate[OwnFragment::count];
  Vector up[OwnFragment::count];
  fragment.load(fragment.input(), gate);
  if (parameters.source.has_up) fragment.load(fragment.up(), up);
  float real[OwnFragment::count][Vector::size];
  MagnitudeBits largest = 0;
  QK_UNROLL
  for (int vector = 0; vector < OwnFragment::count; ++vector) {
    if (!fragment.has(vector)) break;
    QK_UNROLL
    for (int index = 0; index < Vector::size; ++index) real[vector][index] = gate[vector][index];
    activate(parameters.source.activation, real[vector]);
    QK_UNROLL
    for (int index = 0; index < Vector::size; ++index) {
      if (parameters.source.has_up) real[vector][index] *= up[vector][index];
      largest = larger(largest, magnitude_of(real[vector][index]));
    }
  }

  const float multiplier = fragment.settle([&] { return largest; });
  if (!parameters.only_measures()) fragment.store(real, multiplier);
}

template <class Config>
__global__ void __launch_bounds__(max_span_threads)
    quant_max_spans(const SpanParameters parameters) {
  using OwnFragment = SpanFragment<Config, Task::quant_max>;
  const Scaling& scaling = parameters.scaling;
  const OwnFragment fragment(parameters);
  fragment.pdl_wait_and_release();

  typename OwnFragment::Vector real[OwnFragment::count];
  fragment.load(fragment.input(), real);
  const float multiplier = GlobalAtomics::load(scaling.multiplier);
  const float before = thread_index() == 0 ? GlobalAtomics::load(scaling.scales) : 0;
  const MagnitudeBits largest = fragment.largest(real);
  fragment.store(real, multiplier);
  const MagnitudeBits amax =
      largest_in_block<Config::Target::wave_size>(largest, parameters.threads);
  if (thread_index() == 0) raise_amax<GlobalAtomics>(scaling.scales, before, amax);
}

/// `Config::elements` is how many values a thread holds, and `Config::threads` the size of a block
/// unless one span needs another.
template <class Config, Task task>
struct Spans {
  using Problem = ProblemFor<task>;
  using Target = typename Config::Target;
  using Input = typename Config::Input;
  static constexpr int vector_size = RealVector<Input>::size;
  static_assert(Config::elements % 8 == 0);
  static_assert(Config::threads % 64 == 0 && Config::threads <= max_span_threads);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if (problem.hadamard.rotates()) return refuse("this instance has no Hadamard rotation");
    if (const Refusal why = check_activation(problem, task)) return why;
    if (const Refusal why = check_span_grid(problem, Config::threads * vector_size)) return why;
    const Refusal why = check_whole_vectors(problem);
    return why && task != Task::gated && has_vectors_between_loose_ends(problem) ? Refusal{} : why;
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    const TileShape span = span_of(problem);
    const bool measures_first = needs_measuring(problem.outputs()[0], span);
    // Each span that is measured costs an atomic, perhaps on the same word as all the others.
    const double atomics = measures_first ? std::min(1.0, span.columns / 4096.0) : 1.0;
    const double used = 1.0 * span.columns / (group_threads(span.columns) * Config::elements);
    return passes_cost(problem, device, measures_first, atomics * (0.8 + 0.2 * used));
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties&) {
    return amax_workspace_bytes(problem);
  }

  static void run(const Problem& problem, const Launch& call) {
    const int elements = thread_elements(problem, call.device);
    const auto run_pass = [&](const Pass<1>& pass) {
      const int group = group_threads(pass.outputs[0].tiling.columns.extent, elements);
      const bool is_whole_block = group > Target::wave_size;
      SpanParameters parameters{.threads = is_whole_block ? group : Config::threads,
                                .group_threads = group,
                                .group_shift = static_cast<int>(std::bit_width(group - 1U)),
                                .groups = is_whole_block ? 1 : Config::threads / group,
                                .takes_pairs = takes_pairs(problem, group, elements),
                                .source = pass.source,
                                .cast = pass.cast,
                                .codes = pass.outputs[0].codes,
                                .scaling = pass.outputs[0].scaling,
                                .grid = SpanGrid(pass.outputs[0].tiling)};
      launch_blocks<Target, kernel()>(ceil_div(pass.tiles(), parameters.groups), parameters.threads,
                                      call, parameters);
    };
    around_passes<Target, Config>(problem, call, [&](const Scaling& multiply) {
      run_passes<1>(problem, problem.outputs(), span_of(problem, elements), multiply,
                    backend<Target, Config>(call, run_pass));
    });
  }

 private:
  static constexpr auto kernel() {
    if constexpr (task == Task::quant_max) {
      return quant_max_spans<Config>;
    } else if constexpr (task == Task::gated) {
      return quantize_gated_spans<Config>;
    } else {
      return quantize_spans<Config>;
    }
  }

  static Refusal check_whole_vectors(const Problem& problem) {
    const BlockLayout& layout = problem.layout();
    if (const Refusal why = check_source(problem, sizeof(Input), vector_size)) return why;
    if (const Refusal why = check_vectors("output", problem.outputs()[0].codes, 1, vector_size,
                                          layout, &Offsets::code))
      return why;
    if (layout.columns.block % vector_size != 0) {
      return refuse("{} adjacent elements share a scale, and this instance needs a multiple of {}",
                    layout.columns.block, vector_size);
    }
    return {};
  }

  /// Whether the input's aligned vectors are also the output's, as in dense tensors of any width,
  /// and spans are long enough to hold some.
  static bool has_vectors_between_loose_ends(const Problem& problem) {
    const BlockLayout& layout = problem.layout();
    const auto input = reinterpret_cast<std::uintptr_t>(problem.source.input);
    const auto codes = reinterpret_cast<std::uintptr_t>(problem.outputs()[0].codes);
    const auto steps_together = [](const BlockedAxis& axis) {
      return (axis.strides.real - axis.strides.code) % vector_size == 0;
    };
    return layout.columns.block >= 2 * vector_size && layout.columns.strides.real == 1 &&
           layout.columns.strides.code == 1 && (input / sizeof(Input) - codes) % vector_size == 0 &&
           steps_together(layout.rows) && layout.all_batch_axes(steps_together);
  }

  /// A block that is not held whole is cut into spans of at least 128 threads, as each may cost an
  /// atomic.
  static TileShape span_of(const Problem& problem, int elements = Config::elements) {
    const QuantizedOutput& output = problem.outputs()[0];
    const std::int64_t block = output.layout.columns.block;
    const bool is_held_whole =
        output.scale_source == ScaleSource::computed &&
        holds_whole_blocks({1, max_span_threads * Config::elements}, output.layout);
    const std::int64_t part = std::max(Config::threads, 128) * std::int64_t{elements};
    return {1, static_cast<int>(is_held_whole ? block : std::min(block, part))};
  }

  /// A small problem ends sooner if it is spread over more threads.
  static int thread_elements(const Problem& problem, const DeviceProperties& device) {
    const std::int64_t busy_threads = std::int64_t{device.compute_units} * 384;
    int count = Config::elements;
    while (count % (2 * vector_size) == 0 && problem.layout().elements() < count * busy_threads)
      count /= 2;
    return count;
  }

  /// Pairs are loaded so as to leave L2 to the codes, which pays if those fit.
  static bool takes_pairs(const Problem& problem, int group, int elements) {
    constexpr int pair = 2 * vector_size;
    constexpr std::int64_t cached_codes = 32 << 20;
    const BlockLayout& layout = problem.layout();
    return task == Task::gated && group <= 8 && layout.elements() <= cached_codes &&
           elements % pair == 0 && layout.columns.block % pair == 0 &&
           !check_vectors("output", problem.outputs()[0].codes, 1, pair, layout, &Offsets::code);
  }

  static int group_threads(int span, int elements = Config::elements) {
    const int threads = std::min(ceil_div(span, elements), max_span_threads);
    return threads > Target::wave_size
               ? round_up(threads, Target::wave_size)
               : static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));
  }
};

template <class Config>
using QuantizeSpans = Spans<Config, Task::quantize>;
template <class Config>
using QuantizeGatedSpans = Spans<Config, Task::gated>;
template <class Config>
using QuantMaxSpans = Spans<Config, Task::quant_max>;

}  // namespace quantkernels::gpu::portable::quantize
