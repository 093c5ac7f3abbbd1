// Describing a GEMM's tensors to TMA, and launching its kernel by a plan.
#pragma once

#include <optional>

#include "gpu/arch/launch.hpp"
#include "gpu/hopper/async/tensor_map.hpp"
#include "gpu/hopper/gemm/kernel.hpp"
#include "gpu/hopper/gemm/plan.hpp"

namespace quantkernels::gpu::hopper::gemm {

/// A 4-bit operand is described in bytes.
inline TmaTensor operand_tensor(const char* name, const Matrices& matrices, DType type, int rows,
                                const GemmProblem& problem) {
  const int groups = matrices.group_stride != 0 ? problem.groups : 1;
  const int packed = is_four_bit(type) ? 2 : 1;
  return {
      name,
      matrices.data,
      problem.k / packed,
      {{{rows, matrices.row_stride / packed}, {groups, matrices.group_stride / packed}, {1, 0}}}};
}

inline TmaTensor tensor_of_a(const GemmProblem& problem, int rows) {
  return operand_tensor("a", problem.a, problem.a_type, rows, problem);
}

inline TmaTensor tensor_of_b(const GemmProblem& problem) {
  return operand_tensor("b", problem.b, problem.b_type, problem.n, problem);
}

template <class Operand>
OperandMaps maps_of(const TmaTensor& tensor, const OperandCopies& copies) {
  const CUtensorMap whole = make_tensor_map<Operand>(tensor, copies.rows);
  return {whole, copies.remainder_rows > 0 ? make_tensor_map<Operand>(tensor, copies.remainder_rows)
                                           : whole};
}

inline OperandCopies copies_of_a(const GemmProblem& problem, const Tiling& tiling) {
  const int rows = tiling.rows / tiling.cluster.columns;
  const bool has_short_groups = problem.groups_differ() && problem.m >= rows;
  return {rows, has_short_groups ? rows / 2 : problem.m % rows};
}

inline OperandCopies copies_of_b(const GemmProblem& problem, const Tiling& tiling) {
  if (problem.is_gated()) return {2 * strip_size, 0};
  const int rows = tiling.columns / tiling.cluster.rows;
  return {rows, problem.n % rows};
}

inline bool is_b_read_once(const GemmProblem& problem, const Tiling& tiling) {
  const int rows = problem.has_group_offsets ? ceil_div(problem.m, problem.groups) : problem.m;
  return rows <= tiling.rows * tiling.cluster.rows &&
         (problem.groups == 1 || problem.b.group_stride != 0);
}

template <class Shape>
OperandMaps maps_of_b(const GemmProblem& problem, const OperandCopies& copies) {
  TmaTensor b = tensor_of_b(problem);
  if (!problem.is_gated()) return maps_of<typename Shape::BTile>(b, copies);
  const std::int64_t stride = problem.b.row_stride;
  b.outer[0] = {problem.out_columns(), problem.first_b_row(1, 1, 0) * stride};
  b.outer[2] = {2, problem.first_b_row(0, 1, 1) * stride};
  const CUtensorMap map = make_tensor_map<typename Shape::BTile>(b, strip_size, 2);
  return {map, map};
}

/// Absent if threads must store everything, element by element.
template <class Shape>
std::optional<OutMaps> out_maps(const GemmProblem& problem, int rows) {
  const Matrices& out = problem.out;
  const int groups = problem.has_group_offsets ? 1 : problem.groups;
  const TmaTensor tensor{"out",
                         out.data,
                         problem.out_columns(),
                         {{{problem.m, out.row_stride}, {groups, out.group_stride}, {1, 0}}}};
  const int bytes = size_of(problem.out_type);
  // TMA writes whole 16-byte vectors.
  if (staging_type(problem) != problem.out_type || tensor.check(bytes) ||
      std::int64_t{tensor.columns} * bytes % tma_alignment != 0) {
    return std::nullopt;
  }
  const auto map_of = [&]<class Element>(Element) {
    using Panel = typename Staging<Shape, Element>::Panel;
    return OutMaps{make_tensor_map<Panel>(tensor, rows), make_tensor_map<Panel>(tensor, 8)};
  };
  if (bytes == 4) return problem.out_type == DType::fp32 ? map_of(0.0F) : map_of(std::int32_t{});
  return bytes == 2 ? map_of(std::uint16_t{}) : map_of(std::uint8_t{});
}

/// Any nonlinear epilogue must be one that the tile `fuses`.
template <class Target, class Shape>
void launch(const GemmProblem& problem, const Plan& plan, const Launch& call) {
  const Schedule& schedule = plan.schedule;
  const int out_rows = Shape::tile.is_upright()
                           ? strip_size
                           : std::min(plan.layout.staged_size, schedule.rows_per_split());
  const std::optional<OutMaps> out = out_maps<Shape>(problem, out_rows);
  const OperandCopies a = copies_of_a(problem, schedule.tiling());
  const OperandCopies b = copies_of_b(problem, schedule.tiling());
  Parameters parameters{
      .a_maps = maps_of<typename Shape::ATile>(tensor_of_a(problem, problem.m), a),
      .b_maps = maps_of_b<Shape>(problem, b),
      .out_maps = out.value_or(OutMaps{}),
      .schedule = schedule,
      .layout = plan.layout,
      .a = a,
      .b = b,
      .out_rows = out_rows,
      .streams_b = is_b_read_once(problem, schedule.tiling()),
      .has_out_map = out.has_value(),
      .is_nonlinear = problem.has_nonlinear_epilogue(),
      .problem = problem,
      .weight_scales = {problem.b_scales, Shape::window_k, Shape::tile.block_k()},
      .weight_zero_points = {problem.b_zero_points, Shape::window_k, Shape::tile.block_k()},
  };
  // The main loop applies a narrower b's scales, which leaves its tensor scales to the epilogue.
  if constexpr (Shape::tile.scales_weights()) parameters.problem.b_scales = problem.b_tensor_scales;
  const Grid grid{.blocks = schedule.blocks(),
                  .threads = Shape::threads,
                  .shared_bytes = plan.layout.bytes,
                  .uses_pdl = true,
                  .cluster_blocks = schedule.cluster().blocks(),
                  .max_shared_bytes = Target::shared_bytes};
  gpu::launch<Target, gemm_kernel<Shape>>(grid, call, parameters);
}

}  // namespace quantkernels::gpu::hopper::gemm
