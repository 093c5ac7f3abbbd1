// Groupwise quantize for any strides and group size, an element at a time.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gpu/portable/groupwise/alignment.hpp"
#include "gpu/portable/groupwise/codes.hpp"
#include "gpu/portable/groupwise/teams.hpp"
#include "gpu/portable/groupwise/tensor_scale.hpp"

namespace quantkernels::gpu::portable::groupwise {

inline constexpr int general_threads = 256;

/// Writes the byte whose first code is at `place`. It takes any value, NaN included.
template <class Code, class Input>
QK_DEVICE void encode_byte(const GroupCast& cast, const Input* from, std::int64_t stride,
                           std::uint8_t* place) {
  std::uint32_t byte = cast.encode<Code>(widen(from[0]));
  if constexpr (bits_of_type<Code> == 4) byte |= cast.encode<Code>(widen(from[stride])) << 4U;
  *place = static_cast<std::uint8_t>(byte);
}

template <class Target>
struct GeneralParameters {
  std::int64_t first_block = 0;
  GroupwiseQuantizeProblem problem;
  Teams<Target> teams;
  Divisor groups_per_row;
};

template <class Config>
__global__ void __launch_bounds__(general_threads)
    quantize_any_groups(const GeneralParameters<typename Config::Target> parameters) {
  using Code = typename Config::Output;
  const auto& [first_block, problem, teams, groups_per_row] = parameters;
  const GroupedAxis& columns = problem.layout.columns;
  const std::int64_t index = (first_block + block_index()) * teams.per_block + teams.team();
  const bool exists = index < problem.groups();
  const auto [row, group] = groups_per_row.divide(exists ? index : 0);
  const std::int64_t first = group * columns.block.value();
  const std::int64_t size = exists ? std::min(columns.block.value(), columns.size - first) : 0;
  const GroupOffsets at = problem.layout.row_origin(row).advanced(columns.strides, first, group);
  const auto* const input = static_cast<const typename Config::Input*>(problem.input) + at.real;
  const std::int64_t stride = columns.strides.real;
  pdl_wait_and_release();

  const GroupScaling& scaling = problem.scaling;
  Extent extent;
  if (scaling.is_computed) {
    for (std::int64_t column = teams.member(); column < size; column += teams.size) {
      extent.cover(widen(input[column * stride]));
    }
    extent = teams.joined(extent, scaling.rule.is_asymmetric);
  }
  const GroupCast cast =
      scaling.settle(at, extent, scaling.tensor_scale_at(at), exists && teams.member() == 0);
  constexpr int per_byte = 8 / bits_of_type<Code>;
  for (std::int64_t column = teams.member() * per_byte; column < size;
       column += teams.size * per_byte) {
    encode_byte<Code>(cast, input + column * stride, stride,
                      problem.codes + byte_of<Code>(at.code + column * columns.strides.code));
  }
}

template <class Config>
struct QuantizeGeneral {
  using Problem = GroupwiseQuantizeProblem;
  using Target = typename Config::Target;

  static Refusal check(const Problem&, const DeviceProperties&) { return {}; }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    return pass_cost(problem, device, 0.2);
  }

  static void run(const Problem& problem, const Launch& call) {
    compute_tensor_scales<Config, 1>(problem, call);
    if (problem.groups() == 0) return;
    const GroupedAxis& columns = problem.layout.columns;
    constexpr int thread_elements = 8;
    const auto wanted =
        std::min<std::int64_t>(ceil_div(columns.block.value(), thread_elements), general_threads);
    GeneralParameters<Target> parameters{.problem = problem,
                                         .teams = {static_cast<int>(wanted), general_threads},
                                         .groups_per_row = Divisor(columns.blocks)};
    launch_blocks<Target, quantize_any_groups<Config>>(
        ceil_div(problem.groups(), parameters.teams.per_block), parameters.teams.block_threads(),
        call, parameters);
  }
};

}  // namespace quantkernels::gpu::portable::groupwise
