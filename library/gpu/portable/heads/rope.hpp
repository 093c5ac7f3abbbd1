// append_kv's fast path: aligned rows, given scales, and RoPE alone. A thread holds both vectors of
// a rotation, and so needs no other thread.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "gpu/portable/heads/fragment.hpp"
#include "problem/append_kv.hpp"

namespace quantkernels::gpu::portable::heads {

inline constexpr int paired_columns = 2 * vector_size;
/// A thread takes this many heads of a token, which share their slot and their angles.
inline constexpr int paired_heads = 2;

inline bool has_paired_vectors(const AppendKvProblem& problem) {
  for (const auto& [input, output, heads, size, smoothing] : problem.parts) {
    if (heads == 0) continue;
    const DType out_type = output.has_codes ? problem.codes_type : problem.input_type;
    if (size % paired_columns != 0 || output.computes_scales || smoothing.is_present() ||
        !input.has_aligned_vectors(problem.input_type, size, vector_size) ||
        !output.values.has_aligned_vectors(out_type, size, vector_size)) {
      return false;
    }
  }
  const Rope& rotary = problem.rotary;
  if (problem.hadamard.rotates() || problem.k_mean.is_present || rotary.pair_axes.is_present()) {
    return false;
  }
  const int table_bytes = size_of(rotary.is_fp32 ? DType::fp32 : problem.input_type);
  const auto has_aligned_vectors = [&](const RopeTable& table) {
    return is_aligned(table.data, vector_size * table_bytes) && table.stride % vector_size == 0;
  };
  return !rotary.positions.is_present() ||
         ((rotary.first_column | 2 * rotary.pairs) % paired_columns == 0 &&
          has_aligned_vectors(rotary.cos) && has_aligned_vectors(rotary.sin));
}

template <class Input>
QK_DEVICE RowVector<> load_angles(const Rope& rotary, const RopeTable& table, std::int64_t position,
                                  int pair) {
  return rotary.is_fp32 ? StoredVector<float>::read(table.row<float>(position) + pair).widened()
                        : StoredVector<Input>::read(table.row<Input>(position) + pair).widened();
}

QK_DEVICE void rope_pair(float& x, float& y, float cos, float sin) {
  const float old_x = x;
  x = x * cos - y * sin;
  y = y * cos + old_x * sin;
}

QK_DEVICE void rope_vectors(RowVector<> (&vectors)[2], const RowVector<>& cos,
                            const RowVector<>& sin, bool is_interleaved) {
  if (is_interleaved) {
    QK_UNROLL for (int pair = 0; pair < vector_size; ++pair) {
      float* const at = vectors[2 * pair / vector_size].at + 2 * pair % vector_size;
      rope_pair(at[0], at[1], cos.at[pair], sin.at[pair]);
    }
  } else {
    QK_UNROLL for (int pair = 0; pair < vector_size; ++pair) {
      rope_pair(vectors[0].at[pair], vectors[1].at[pair], cos.at[pair], sin.at[pair]);
    }
  }
}

/// `start` counts `paired_columns` for each earlier thread of the row.
template <class Config>
QK_DEVICE void append_pairs(const AppendKvProblem& problem, IndexErrorFlag flag, int role,
                            int token, int first_head, int start) {
  using Input = typename Config::Input;
  const AppendKvProblem::Part& part = problem.parts[role];
  const Rope& rotary = problem.rotary;
  const bool has_position = role != AppendKvProblem::values && rotary.positions.is_present();
  const int pair = (start - rotary.first_column) / 2;
  const bool has_rope = has_position && pair >= 0 && pair < rotary.pairs;
  const bool takes_halves = has_rope && !rotary.is_interleaved;
  const int column = takes_halves ? rotary.first_column + pair : start;
  const int distance = takes_halves ? rotary.pairs : vector_size;
  // An odd last head is done twice.
  const auto head = [&](int index) { return std::min(first_head + index, part.heads - 1); };

  StoredVector<Input> stored[paired_heads][2];
  QK_UNROLL for (int index = 0; index < paired_heads; ++index) {
    const Input* from = part.input.row<const Input>(0, token, head(index)) + column;
    stored[index][0] = StoredVector<Input>::read(from);
    stored[index][1] = StoredVector<Input>::read(from + distance);
  }
  const std::int64_t position = has_position ? rotary.position_of(token) : 0;
  const auto [batch, place] = problem.destination(role, token);
  if (batch < 0) {
    if (problem.has_bad_slot(token)) flag.raise(IndexError::slot);
    return;
  }

  RowVector<> cos{};
  RowVector<> sin{};
  if (has_rope && position >= 0) {
    cos = load_angles<Input>(rotary, rotary.cos, position, pair);
    sin = load_angles<Input>(rotary, rotary.sin, position, pair);
  }
  const HeadOutput& output = part.output;
  float scales[paired_heads];
  QK_UNROLL for (int index = 0; index < paired_heads; ++index) {
    scales[index] = output.scales.at(batch, place, head(index));
  }
  // Read last, so that queries wait for it together with the loads above.
  const bool has_bad_slot = role == AppendKvProblem::queries && problem.has_bad_slot(token);

  QK_UNROLL for (int index = 0; index < paired_heads; ++index) {
    RowVector<> vectors[2] = {stored[index][0].widened(), stored[index][1].widened()};
    if (has_rope) rope_vectors(vectors, cos, sin, rotary.is_interleaved);
    const float multiplier = position < 0 || has_bad_slot ? NAN : 1.0F / scales[index];
    const auto store = [&]<class T>(T* row) {
      store_words(row + column, StoredVector<T>::of(vectors[0], multiplier).words);
      store_words(row + column + distance, StoredVector<T>::of(vectors[1], multiplier).words);
    };
    if (output.has_codes) {
      store(output.values.row<typename Config::Codes>(batch, place, head(index)));
    } else {
      store(output.values.row<Input>(batch, place, head(index)));
    }
  }
  if (position < 0) flag.raise(IndexError::position);
}

}  // namespace quantkernels::gpu::portable::heads
