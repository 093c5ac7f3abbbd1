// Groupwise dequantize. Some lanes share a segment of a row, and take it either in 16-byte vectors
// of output or an element at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "formats/interleaved.hpp"
#include "gpu/arch/vector_store.hpp"
#include "gpu/common/pdl.hpp"
#include "gpu/portable/groupwise/alignment.hpp"
#include "gpu/portable/groupwise/codes.hpp"

namespace quantkernels::gpu::portable::groupwise {

inline constexpr int decoding_threads = 256;
/// How many loads of codes a thread has in flight. It finds its row once for them all.
inline constexpr int decoding_steps = 8;

/// Columns have 32 bits where a thread takes vectors, which halves the work of finding them.
template <int size>
struct DecodingParameters {
  using Column = std::conditional_t<size == 1, std::int64_t, int>;

  std::int64_t first_block = 0;
  GroupwiseDequantizeProblem problem;
  int lane_shift;  ///< Two to this many lanes share a segment.
  Divisor segments_per_row;
  DivisorOf<Column> block;
};

/// `size` adjacent codes of one group.
template <class Config, int size>
class CodeRun {
 public:
  using Code = typename Config::Input;
  using Output = typename Config::Output;

  QK_DEVICE void load(const std::uint8_t* row, std::int64_t offset) {
    const std::uint8_t* const from = row + byte_of<Code>(offset);
    if constexpr (size == 1) {
      codes_.at[0] = *from >> (bits_of_type<Code> == 4 ? (offset & 1) * 4 : 0);
    } else if constexpr (size < codes_per_word<Code>) {
      codes_.at[0] = *reinterpret_cast<const std::uint16_t*>(from);
    } else {
      codes_ = *reinterpret_cast<const Words<words>*>(from);
    }
  }

  QK_DEVICE void load_interleaved(const std::uint8_t* row, std::int64_t column) {
    const auto* const words = reinterpret_cast<const std::uint32_t*>(row);
    const int code = static_cast<int>(column % Interleaved::chunk_codes);
    codes_.at[0] = Interleaved::read(words[(column - code) / 8 + Interleaved::word_of(code)], code);
  }

  QK_DEVICE void store(const GroupScale& scale, Output* to) const {
    float values[words * codes_per_word<Code>];
    QK_UNROLL
    for (int word = 0; word < words; ++word) {
      decode_word<Code>(codes_.at[word], values + word * codes_per_word<Code>);
    }
    QK_UNROLL
    for (float& value : values) {
      value = is_half<Output> ? scale.decode(value) : with_canonical_nan(scale.decode(value));
    }
    if constexpr (size == 1) {
      *to = narrow<Output>(values[0]);
    } else {
      Words<4> vector;
      QK_UNROLL
      for (int word = 0; word < 4; ++word) {
        vector.at[word] = pack<Output>(values + word * per_word<Output>);
      }
      store_vector(to, vector);
    }
  }

 private:
  static constexpr int words = ceil_div(size, codes_per_word<Code>);

  Words<words> codes_{};
};

template <class Config, int size>
__global__ void __launch_bounds__(decoding_threads)
    dequantize_segments(const DecodingParameters<size> parameters) {
  using Column = typename DecodingParameters<size>::Column;
  const GroupwiseDequantizeProblem& problem = parameters.problem;
  const GroupOffsets& strides = problem.layout.columns.strides;
  const int shift = parameters.lane_shift;
  const auto [row, segment] = parameters.segments_per_row.divide(
      ((parameters.first_block + block_index()) * decoding_threads + thread_index()) >> shift);
  const int lane = thread_index() & ((1 << shift) - 1);
  const Column first = ((static_cast<Column>(segment) * decoding_steps << shift) + lane) * size;
  const auto end = static_cast<Column>(problem.layout.columns.size);
  const GroupOffsets origin = problem.layout.row_origin(row);
  const auto for_each_run = [&](const auto& visit) {
    QK_UNROLL
    for (int step = 0; step < decoding_steps; ++step) {
      const Column column = first + (step * size << shift);
      if (column >= end) break;
      visit(step, static_cast<std::make_unsigned_t<Column>>(column));
    }
  };
  pdl_wait_and_release();
  if (row >= problem.layout.all_rows()) return;

  // Widening a scale waits for it, so all the codes are asked for first.
  const std::uint8_t* const codes = problem.codes + byte_of<typename Config::Input>(origin.code);
  CodeRun<Config, size> runs[decoding_steps];
  for_each_run([&](int step, std::int64_t column) {
    if constexpr (size == 1 && bits_of_type<typename Config::Input> == 4) {
      if (problem.is_interleaved) return runs[step].load_interleaved(codes, column);
    }
    runs[step].load(codes, size > 1 ? column : column * strides.code);
  });
  const float tensor_scale = problem.scales.tensor_scale_at(origin);
  auto* const output = static_cast<typename Config::Output*>(problem.output) + origin.real;
  for_each_run([&](int step, std::int64_t column) {
    const std::make_unsigned_t<Column> group = parameters.block.divide(column).quotient;
    runs[step].store(problem.scales.load(origin.advanced(strides, 0, group), tensor_scale),
                     output + (size > 1 ? column : column * strides.real));
  });
}

template <class Config, int size>
struct Dequantize {
  using Problem = GroupwiseDequantizeProblem;
  using Target = typename Config::Target;

  static Refusal check(const Problem& problem, const DeviceProperties&) {
    if constexpr (size == 1) return {};
    if (const Refusal why = problem.check_plain_layout()) return why;
    const GroupLayout& layout = problem.layout;
    if (layout.columns.size > 1 << 30) return refuse("this instance has 32-bit columns");
    if (const Refusal why = check_multiples(layout.columns, size)) return why;
    if (const Refusal why = check_vectors("input", problem.codes, problem.input_type, size, layout,
                                          &GroupOffsets::code)) {
      return why;
    }
    return check_vectors("output", problem.output, problem.output_type, size, layout,
                         &GroupOffsets::real);
  }

  static double cost(const Problem& problem, const DeviceProperties& device) {
    return pass_cost(problem, device, size == 1 ? 0.2 : 0.8);
  }

  static void run(const Problem& problem, const Launch& call) {
    const GroupLayout& layout = problem.layout;
    const std::int64_t threads_per_row = ceil_div(layout.columns.size, decoding_steps * size);
    const auto lanes = static_cast<unsigned>(std::min<std::int64_t>(threads_per_row, 32));
    const auto shift = static_cast<int>(std::bit_width(lanes - 1));
    const std::int64_t segments = ceil_div(threads_per_row, 1 << shift);
    using Column = typename DecodingParameters<size>::Column;
    DecodingParameters<size> parameters{
        .problem = problem,
        .lane_shift = shift,
        .segments_per_row = Divisor(segments),
        .block = DivisorOf<Column>(static_cast<Column>(layout.columns.block.value()))};
    launch_blocks<Target, dequantize_segments<Config, size>>(
        ceil_div(layout.all_rows() * segments, decoding_threads >> shift), decoding_threads, call,
        parameters);
  }
};

template <class Config>
using DequantizeVectors = Dequantize<Config, 16 / sizeof(typename Config::Output)>;
template <class Config>
using DequantizeGeneral = Dequantize<Config, 1>;

}  // namespace quantkernels::gpu::portable::groupwise
