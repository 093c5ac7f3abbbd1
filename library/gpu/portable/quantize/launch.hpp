// The host side that the quantisation kernels share, and the small kernels around their passes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/common/pdl.hpp"
#include "gpu/portable/quantize/varlen_check.hpp"
#include "planning/quantize_passes.hpp"

namespace quantkernels::gpu::portable::quantize {

/// What a kernel is compiled for. `gated` is quantize after an activation.
enum class Task { quantize, gated, quant_max };

template <Task task>
using ProblemFor = std::conditional_t<task == Task::quant_max, QuantMaxProblem, QuantizeProblem>;

/// May come before `pdl_wait_and_release`: only a varlen batch's tiles depend on global memory.
QK_DEVICE Tile tile_of_block(const Tiling& tiling, std::int64_t index) {
  if (tiling.varlen.sequences.packing != Packing::none) wait_for_previous_kernel();
  return tiling.tile(index);
}

/// What a plain pass reaches of the peak.
inline constexpr double dram_efficiency = 0.895;

inline constexpr int fill_threads = 256;

struct FillParameters {
  ScaleFill fill;
  std::int64_t first_block;
};

// `Owner` gives each file of instances its own copy of a kernel.

template <class Target, class Owner>
__global__ void fill_scales(const FillParameters parameters) {
  pdl_release_and_wait();
  const std::int64_t index =
      (parameters.first_block + block_index()) * fill_threads + thread_index();
  if (index < parameters.fill.count) parameters.fill.write(index);
}

struct AmaxParameters {
  QuantMaxScalars scalars;
  float* running;
  bool is_end;
};

template <class Target, class Owner>
__global__ void begin_or_end_amax(const AmaxParameters parameters) {
  pdl_release_and_wait();
  if (parameters.is_end) {
    parameters.scalars.end(parameters.running);
  } else {
    parameters.scalars.begin(parameters.running);
  }
}

/// What `run_passes` launches through. `run_pass` launches the kernel itself.
template <class Target, class Owner, class RunPass>
struct Backend {
  const Launch& call;
  RunPass run;

  void fill(const ScaleFill& fill) const {
    FillParameters parameters{fill, 0};
    launch_blocks<Target, fill_scales<Target, Owner>>(ceil_div(fill.count, fill_threads),
                                                      fill_threads, call, parameters);
  }
};

template <class Target, class Owner, class RunPass>
Backend<Target, Owner, RunPass> backend(const Launch& call, const RunPass& run_pass) {
  return {call, run_pass};
}

inline std::size_t amax_workspace_bytes(const QuantizeProblem&) { return 0; }

/// Atomics need a whole word, so a 16-bit amax is found in the workspace.
inline std::size_t amax_workspace_bytes(const QuantMaxProblem& problem) {
  return problem.scalars.amax_type == DType::fp32 ? 0 : sizeof(float);
}

inline bool needs_amax_begun(const QuantMaxProblem& problem) {
  const QuantMaxScalars& scalars = problem.scalars;
  return !scalars.accumulates || scalars.scale != nullptr || scalars.amax_type != DType::fp32 ||
         problem.layout().elements() == 0;
}

/// Calls `passes` amid the small kernels: for quant_max those that begin and end its amax, and for
/// quantize the check of a varlen batch.
template <class Target, class Owner, class Problem, class Passes>
void around_passes(const Problem& problem, const Launch& call, const Passes& passes) {
  if constexpr (std::is_same_v<Problem, QuantMaxProblem>) {
    const QuantMaxScalars& scalars = problem.scalars;
    const bool is_in_place = scalars.amax_type == DType::fp32;
    auto* const running = static_cast<float*>(is_in_place ? scalars.amax : call.workspace);
    const auto mark = [&](bool is_end) {
      launch<Target, begin_or_end_amax<Target, Owner>>(
          {.blocks = 1, .threads = 1, .uses_pdl = true}, call,
          AmaxParameters{scalars, running, is_end});
    };
    if (needs_amax_begun(problem)) mark(false);
    passes(
        Scaling{.step = ScaleStep::multiply, .scales = running, .multiplier = scalars.multiplier});
    if (!is_in_place) mark(true);
  } else {
    passes(Scaling{});
    const QuantizedOutput& output = problem.outputs()[0];
    const BlockLayout& layout = output.layout;
    report_bad_layout<Target>(
        layout,
        output.scale_source == ScaleSource::computed
            ? marked(output.scales, DType::fp32, layout, &BlockedAxis::blocks, &Offsets::scale)
            : marked(output.codes, problem.output_type, layout, &BlockedAxis::size, &Offsets::code),
        call);
  }
}

/// Whether every row of one tensor starts at a multiple of `size` elements of `element_bytes`.
inline bool has_aligned_lines(const void* data, int element_bytes, int size,
                              const BlockLayout& layout, const BlockedAxis& lines,
                              std::int64_t Offsets::* tensor) {
  const auto steps_evenly = [&](const BlockedAxis& axis) {
    return axis.strides.*tensor % size == 0;
  };
  return is_aligned(data, size * element_bytes) && steps_evenly(lines) &&
         layout.all_batch_axes(steps_evenly);
}

/// Refuses a tensor whose rows are not made of aligned vectors of `size` adjacent elements.
inline Refusal check_vectors(const char* name, const void* data, int element_bytes, int size,
                             const BlockLayout& layout, std::int64_t Offsets::* tensor) {
  if (layout.columns.size % size != 0) {
    return refuse("the rows have {} elements, and this instance takes multiples of {}",
                  layout.columns.size, size);
  }
  if (layout.columns.strides.*tensor != 1) {
    return refuse("{} has stride {} along the rows, and this instance needs 1", name,
                  layout.columns.strides.*tensor);
  }
  if (!has_aligned_lines(data, element_bytes, size, layout, layout.rows, tensor)) {
    return refuse("{} has rows that are not aligned to {} bytes", name, size * element_bytes);
  }
  return {};
}

/// `check_vectors` for the input and `up`.
inline Refusal check_source(const Quantization& problem, int element_bytes, int size) {
  const RealSource& source = problem.source;
  const BlockLayout& layout = problem.layout();
  const Refusal why =
      check_vectors("input", source.input, element_bytes, size, layout, &Offsets::real);
  if (why || !source.has_up) return why;
  return check_vectors("up", source.up, element_bytes, size, layout, &Offsets::up);
}

inline Refusal check_activation(const Quantization& problem, Task task) {
  if ((problem.source.activation != Activation::none) == (task == Task::gated)) return {};
  return refuse("this instance {} an activation", task == Task::gated ? "needs" : "does not apply");
}

/// Microseconds for a problem's passes, at a fraction of a fast GPU's memory speed.
inline double passes_cost(const Quantization& problem, const DeviceProperties& device,
                          bool measures_first, double efficiency) {
  constexpr double measuring_time = 3;
  const int read = size_of(problem.input_type) * (problem.source.has_up ? 2 : 1);
  const double bytes = static_cast<double>(problem.layout().elements()) *
                       (read * (measures_first ? 2 : 1) + problem.output_count);
  return device.model.launch_time + (measures_first ? measuring_time : 0) +
         bytes / (dram_efficiency * efficiency * device.dram_rate());
}

}  // namespace quantkernels::gpu::portable::quantize
