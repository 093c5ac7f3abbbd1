// The host's side of the kernels whose rows are packed.
#pragma once

#include "gpu/arch/launch.hpp"
#include "gpu/common/split_kv_merge.hpp"
#include "gpu/hopper/attention/packed_finder.hpp"
#include "gpu/hopper/attention/tensors.hpp"

namespace quantkernels::gpu::hopper::attention {

/// `Kernel` has a Shape, the device's Target and Storage, and these:
///
///   static constexpr auto entry = ...;       // The __global__ function
///   static constexpr int output_size = ...;  // The widest value size
template <class Kernel>
class PackedHost {
 public:
  using Problem = AttentionProblem;

  static Refusal check(const Problem& problem, const DeviceProperties& /*device*/) {
    if (const Refusal refusal = problem.check_no_dropout()) return refusal;
    if (const Refusal refusal = problem.check_head_sizes(Shape::head_size, Kernel::output_size)) {
      return refusal;
    }
    if (lacks_mla_view(problem)) {
      return refuse("v is not a view of k's first columns, which this instance needs");
    }
    if (!fits_counters(problem))
      return refuse("q has too many rows for this instance; split the batch");
    const int chunk_size = 16 / sizeof(typename Shape::Input);
    if (!problem.q.has_aligned_vectors(problem.input_type, problem.head_size, chunk_size)) {
      return refuse("q's rows are not whole, aligned vectors of {}, which this instance needs",
                    chunk_size);
    }
    if (const Refusal refusal = check_cache<Shape>(problem)) return refusal;
    if (const Refusal refusal = check_usual_modifiers(problem)) return refusal;
    return check_out(problem);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    constexpr double start_time = 3;
    return device.model.launch_time + start_time +
           (problem.is_empty() ? 0 : Plan(problem, device, true).time);
  }

  static std::size_t workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty() || check(problem, device)) return 0;
    return bytes_for(problem, Plan(problem, device, true));
  }

  static std::size_t max_workspace_bytes(const Problem& problem, const DeviceProperties& device) {
    if (problem.is_empty() || problem.batch_invariant || lacks_mla_view(problem)) return 0;
    const auto rows =
        std::min<std::int64_t>(std::int64_t{problem.queries} * problem.heads, +Shape::queries);
    return SplitKvWorkspace::bytes(device.compute_units, 2 * rows * device.compute_units,
                                   std::min(problem.value_size, +Kernel::output_size));
  }

  /// Without, it leaves the keys whole.
  static bool needs_workspace(const Problem& /*problem*/) { return false; }

  static void run(const Problem& problem, const Launch& call) {
    Plan plan(problem, call.device, true);
    if (bytes_for(problem, plan) > call.workspace_bytes) plan = Plan(problem, call.device, false);
    const PackedParameters<Shape> parameters{cache_parameters<Shape>(problem, call),
                                             plan,
                                             {call.workspace, plan.blocks(), problem.value_size},
                                             problem.has_fine_scales()};
    const Grid grid{.blocks = plan.blocks(),
                    .threads = Shape::threads,
                    .shared_bytes = sizeof(typename Kernel::Storage),
                    .uses_pdl = true};
    launch<Target, Kernel::entry>(grid, call, parameters);
    if (plan.splits()) {
      merge_partitions<Target, Kernel::output_size, 256, 4, 2>(problem, parameters.workspace,
                                                               plan.stream_k.group, call);
    }
  }

 private:
  using Shape = typename Kernel::Shape;
  using Target = typename Kernel::Target;
  using Plan = PackedPlan<Shape>;
  static_assert(sizeof(typename Kernel::Storage) <= Target::shared_bytes,
                "the tiles must fit in shared memory");

  static bool lacks_mla_view(const Problem& problem) {
    return Shape::head_size > max_head_size && !problem.values_are_keys();
  }

  /// A sequence's rows and steps are ints, and the batch's steps have bits to spare in 64.
  static bool fits_counters(const Problem& problem) {
    const double rows = 1.0 * std::max(problem.queries, problem.typical().queries) * problem.heads;
    const double steps = 1.0 * problem.keys / Shape::keys * Shape::tile_steps;
    return rows <= 0x1p30 && steps <= 0x1p29 &&
           problem.batches * rows * (steps + PackedSchedule<Shape>::least_share) <= 0x1p55;
  }

  static std::size_t bytes_for(const Problem& problem, const Plan& plan) {
    if (!plan.splits()) return 0;
    return SplitKvWorkspace::bytes(plan.blocks(), plan.partial_rows(), problem.value_size);
  }
};

}  // namespace quantkernels::gpu::hopper::attention
