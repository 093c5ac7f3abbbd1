// The run-time query for a processor's matrix (MMA) instructions.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "quantkernels/call.hpp"
#include "quantkernels/error.hpp"
#include "quantkernels/matrix.h"
#include "quantkernels/matrix_type.hpp"

namespace quantkernels {

/// See `qk_matrix_combination`.
struct MatrixCombination : MatrixShapeAndTypes {
  std::string_view target;
  std::string_view instruction;
  std::string_view used_by;

  /// Whether this build has an instance that issues the instruction.
  bool is_used() const { return !used_by.empty(); }
};

namespace detail {

inline void collect_matrix_combination(const qk_matrix_combination* row, void* list) {
  const auto type = [](qk_matrix_type value) { return static_cast<matrix_type>(value); };
  static_cast<std::vector<MatrixCombination>*>(list)->push_back(
      {{row->max_msize, row->max_nsize, row->max_ksize, row->msize, row->nsize, row->ksize,
        type(row->atype), type(row->btype), type(row->ctype), type(row->dtype),
        type(row->scale_type), row->scale_block},
       row->target,
       row->instruction,
       row->used_by});
}

}  // namespace detail

/// The rows of a target such as "sm_90", "gfx942" or "amx", whatever this build or machine has.
inline std::vector<MatrixCombination> matrix_combinations(std::string_view target) {
  std::vector<MatrixCombination> rows;
  detail::throw_on_failure(qk_target_matrix_combinations(
      std::string(target).c_str(), detail::collect_matrix_combination, &rows));
  return rows;
}

inline std::vector<MatrixCombination> matrix_combinations(Device device) {
  std::vector<MatrixCombination> rows;
  detail::throw_on_failure(
      qk_device_matrix_combinations(device.to_c(), detail::collect_matrix_combination, &rows));
  return rows;
}

}  // namespace quantkernels
