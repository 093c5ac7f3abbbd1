// Groupwise quantize at the speed of memory. A thread keeps a run of adjacent values in registers
// between measuring and casting them. A run is two groups, one, or a team member's share of one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "gpu/portable/groupwise/general.hpp"
#include "gpu/portable/groupwise/real_run.hpp"

namespace quantkernels::gpu::portable::groupwise {

inline constexpr int max_team_threads = 1024;

/// GroupOffsets' strides in 32 bits, with which each step of an address is one instruction.
struct NarrowStrides {
  std::uint32_t real;
  std::uint32_t code;
  std::uint32_t scale;
  std::uint32_t zero_point;
  std::uint32_t tensor_scale;

  static bool hold(const GroupOffsets& strides) {
    return std::max({strides.real, strides.code, strides.scale, strides.zero_point,
                     strides.tensor_scale}) <= std::numeric_limits<std::uint32_t>::max();
  }

  explicit NarrowStrides(const GroupOffsets& strides)
      : real(strides.real),
        code(strides.code),
        scale(strides.scale),
        zero_point(strides.zero_point),
        tensor_scale(strides.tensor_scale) {}

  QK_DEVICE GroupOffsets widened() const { return {real, code, scale, zero_point, tensor_scale}; }
};

/// A span is what a team takes: a group, or the groups of one run.
template <class Target>
struct RunParameters {
  std::int64_t first_block = 0;
  const void* input;
  std::uint8_t* codes;
  GroupScaling scaling;
  Teams<Target> teams;
  int block_bytes;
  int last_span;
  int span_size;
  int columns;
  DivisorOf<int> spans_per_row;
  DivisorOf<int> rows;
  NarrowStrides group_strides;
  NarrowStrides row_strides;
  NarrowStrides matrix_strides;
};

/// Where a thread's run lies. One that does not exist has the scales of one that does.
struct RunPlace {
  GroupOffsets at;
  bool exists;
  bool is_leader;
};

template <int run_size, int groups_per_run, class Target>
QK_DEVICE RunPlace locate_run(const RunParameters<Target>& parameters) {
  const auto& teams = parameters.teams;
  const int team = groups_per_run > 1 ? thread_index() : teams.team();
  const int in_span = groups_per_run > 1 ? 0 : teams.member() * run_size;
  const int index =
      (static_cast<int>(parameters.first_block) + block_index()) * teams.per_block + team;
  const auto [row_index, span] =
      parameters.spans_per_row.divide(std::min(index, parameters.last_span));
  const auto [matrix, row] = parameters.rows.divide(row_index);
  const int column = span * parameters.span_size + in_span;
  const std::int64_t group = wide(span * groups_per_run);
  const GroupOffsets in_row{wide(column), wide(column), group * parameters.group_strides.scale,
                            group * parameters.group_strides.zero_point};
  const bool exists = index <= parameters.last_span && in_span < parameters.span_size &&
                      column < parameters.columns;
  return {in_row.advanced(parameters.row_strides.widened(), wide(row), wide(row))
              .advanced(parameters.matrix_strides.widened(), wide(matrix), wide(matrix)),
          exists, exists && in_span == 0};
}

/// 16 bytes at a time.
template <class Code, class Input, int part_size, int parts>
QK_DEVICE void store_run(const RealRun<Input, part_size> (&run)[parts],
                         const GroupCast (&casts)[parts], std::uint8_t* to) {
  QK_UNROLL
  for (int first = 0; first < parts * part_size; first += 4 * codes_per_word<Code>) {
    Words<4> codes;
    QK_UNROLL
    for (int word = 0; word < 4; ++word) {
      const int start = first + word * codes_per_word<Code>;
      codes.at[word] = encode_word<Code>(casts[start / part_size], [&](int index) {
        return run[start / part_size][start % part_size + index];
      });
    }
    store_words(to + byte_of<Code>(first), codes);
  }
}

template <class Config>
__global__ void __launch_bounds__(max_team_threads)
    quantize_runs(const RunParameters<typename Config::Target> parameters) {
  using Input = typename Config::Input;
  using Code = typename Config::Output;
  constexpr int parts = Config::groups;
  constexpr int part_size = Config::elements;
  constexpr int run_size = parts * part_size;
  const GroupScaling& scaling = parameters.scaling;
  const RunPlace place = locate_run<run_size, parts>(parameters);
  const Input* const input = static_cast<const Input*>(parameters.input) + place.at.real;
  pdl_wait_and_release(parameters.block_bytes, [&] {
    QK_UNROLL
    for (int sector = 0; sector < run_size; sector += 32 / sizeof(Input)) {
      if (place.exists) prefetch_to_l2(input + sector);
    }
  });

  RealRun<Input, part_size> run[parts];
  QK_UNROLL
  for (int part = 0; part < parts; ++part) run[part].load(place.exists, input + part * part_size);
  const float tensor_scale = scaling.tensor_scale_at(place.at);

  const bool is_asymmetric = is_integer_code<Code> && scaling.rule.is_asymmetric;
  GroupCast casts[parts];
  bool has_only_numbers = true;
  QK_UNROLL
  for (int part = 0; part < parts; ++part) {
    Extent extent = run[part].extent(is_asymmetric);
    if constexpr (parts == 1) extent = parameters.teams.joined(extent, is_asymmetric);
    casts[part] = scaling.settle<is_integer_code<Code>>(
        place.at.advanced(parameters.group_strides.widened(), 0, part), extent, tensor_scale,
        place.is_leader);
    has_only_numbers &=
        extent.amax() < detail::fp32_infinity && !is_nan_value(casts[part].multiplier);
  }
  if (!place.exists) return;

  std::uint8_t* const codes = parameters.codes + byte_of<Code>(place.at.code);
  if (has_only_numbers) return store_run<Code>(run, casts, codes);
#pragma unroll 1
  for (int index = 0; index < run_size; index += 8 / bits_of_type<Code>) {
    const GroupCast first = casts[0];
    const GroupCast last = casts[parts - 1];
    encode_byte<Code>(index < part_size ? first : last, input + index, 1,
                      codes + byte_of<Code>(index));
  }
}

/// A run is `Config::groups` parts of `Config::elements` values, each with its own scale.
template <class Config>
struct QuantizeRuns {
  using Problem = GroupwiseQuantizeProblem;
  using Target = typename Config::Target;
  using Input = typename Config::Input;
  static constexpr int input_vector = 16 / sizeof(Input);
  static constexpr int usual_threads = 256;
  static constexpr int run_size = Config::groups * Config::elements;
  static constexpr int code_vector = 4 * codes_per_word<typename Config::Output>;
  static_assert(run_size % code_vector == 0);

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    const GroupLayout& layout = problem.layout;
    if (const Refusal why = check_groups(layout.columns)) return why;
    if (layout.batch_rank > 1) return refuse("this instance needs evenly spaced matrices");
    const auto is_blocked = [](const GroupedAxis& axis) {
      return axis.block.value() > 1 && axis.blocks > 1;
    };
    if (is_blocked(layout.rows) || is_blocked(layout.batch[0])) {
      return refuse("this instance needs a scale for each row, or one for all");
    }
    // With room for the last block's spans and the last span's runs that do not exist.
    constexpr std::int64_t most = 1 << 30;
    if (std::max({problem.groups(), layout.rows.size, layout.columns.size}) > most ||
        !NarrowStrides::hold(layout.columns.strides) || !NarrowStrides::hold(layout.rows.strides) ||
        !NarrowStrides::hold(layout.batch[0].strides)) {
      return refuse("this instance has 32-bit sizes and strides");
    }
    if (const Refusal why = check_vectors("input", problem.input, problem.input_type, input_vector,
                                          layout, &GroupOffsets::real)) {
      return why;
    }
    return check_vectors("output", problem.codes, problem.output_type, code_vector, layout,
                         &GroupOffsets::code);
  }

  /// With one vector of codes to a thread, a wave's store fills whole sectors.
  static double cost(const Problem& problem, const DeviceProperties& device) {
    return pass_cost(problem, device, run_size == code_vector ? 0.85 : 0.8);
  }

  static void run(const Problem& problem, const Launch& call) {
    compute_tensor_scales<Config, input_vector>(problem, call);
    const auto spans = static_cast<int>(problem.groups() / Config::groups);
    if (spans == 0) return;
    const GroupLayout& layout = problem.layout;
    const auto span_size = static_cast<int>(layout.columns.block.value() * Config::groups);
    const Teams<Target> teams(span_size / run_size, usual_threads);
    RunParameters<Target> parameters{
        .input = problem.input,
        .codes = problem.codes,
        .scaling = problem.scaling,
        .teams = teams,
        .block_bytes = teams.block_threads() * run_size * static_cast<int>(sizeof(Input)),
        .last_span = spans - 1,
        .span_size = span_size,
        .columns = static_cast<int>(layout.columns.size),
        .spans_per_row = DivisorOf<int>(static_cast<int>(layout.columns.blocks / Config::groups)),
        .rows = DivisorOf<int>(static_cast<int>(layout.rows.size)),
        .group_strides = NarrowStrides(layout.columns.strides),
        .row_strides = NarrowStrides(layout.rows.strides),
        .matrix_strides = NarrowStrides(layout.batch[0].strides)};
    launch_blocks<Target, quantize_runs<Config>>(ceil_div(spans, teams.per_block),
                                                 teams.block_threads(), call, parameters);
  }

 private:
  static Refusal check_groups(const GroupedAxis& columns) {
    const std::int64_t block = columns.block.value();
    if constexpr (Config::groups > 1) {
      if (block == Config::elements && columns.size % run_size == 0) return {};
      return refuse(
          "rows of {} are in groups of {}, and this instance takes multiples of {} in groups of {}",
          columns.size, block, run_size, Config::elements);
    }
    if (block <= max_team_threads * run_size) return check_multiples(columns, run_size);
    return refuse("a group has {} elements, and this instance takes at most {}", block,
                  max_team_threads * run_size);
  }
};

}  // namespace quantkernels::gpu::portable::groupwise
