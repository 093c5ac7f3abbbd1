// GEMM in float64, from its definition.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "quantkernels/gemm.hpp"
#include "reference/accuracy.hpp"
#include "reference/host_tensor.hpp"
#include "reference/random.hpp"

namespace quantkernels::reference {

/// As in `GemmArgs`.
struct GemmInputs {
  HostOperand a{};
  HostOperand b{};
  HostTensor bias{};
  HostTensor addend{};  ///< With `accumulate`, what out holds before the call.
  std::vector<std::int32_t> group_offsets{};
  std::vector<std::int32_t> row_counts{};
  HostTensor k_order{};
  std::vector<std::int32_t> k_offsets{};
  bool fast_accumulate = false;
  bool allow_tf32 = false;
  Activation activation = Activation::none;
  GateLayout gate = GateLayout::none;
  Dims out_block{};           ///< Empty unless out has scales.
  HostTensor given_scales{};  ///< Out's, unless they are computed.

  std::int64_t m() const { return a.values.shape()[a.values.shape().size() - 2]; }
  std::int64_t n() const { return b.values.shape()[b.values.shape().size() - 2]; }
  std::int64_t k() const { return a.values.shape()[a.values.shape().size() - 1]; }
  std::int64_t out_columns() const { return gate == GateLayout::none ? n() : n() / 2; }
  Dims out_shape() const;

  /// For each row of out, through all its matrices: the group that computes it, or -1.
  std::vector<std::int64_t> groups_of_rows() const;
};

/// As `random_operand`, with the types, shapes and parts of `like`, whose data is not read. int8
/// without scales uses its range, and fp64 its whole mantissa.
HostOperand random_gemm_operand(const Operand& like, std::uint64_t seed,
                                Distribution distribution = {});

/// A permutation along the last axis; absent if `like` is.
HostTensor random_k_order(const Tensor& like, std::uint64_t seed);

double gemm_bound(const GemmInputs& inputs, DType out_type);

/// Borrows the inputs. Rows that no group computes must hold the addend, or else bytes of 0xFF.
class GemmReference {
 public:
  /// Past `budget` multiply-adds, it takes evenly spread rows and columns, with the first and last.
  explicit GemmReference(const GemmInputs& inputs,
                         std::int64_t budget = std::numeric_limits<std::int64_t>::max());

  /// An int32 out must be exact. Each element of an 8-bit one is allowed its rounding.
  Accuracy compare(const HostTensor& out, const HostTensor& computed_scales = {}) const;
  /// For data whose sums are exact in any order: each output must be its value, rounded once.
  Accuracy compare_exactly(const HostTensor& out) const;
  /// For such data, on hardware that loses up to `drift` of the running sum with each product. As
  /// `compare`, and each output must be the rounding of a value that near to its own. Outputs that
  /// are gated or have 8 bits get `compare` alone.
  Accuracy compare_closely(const HostTensor& out, double drift) const;

 private:
  void read_a(std::int64_t row, std::span<double> values) const;
  void multiply_rows(std::size_t first, std::size_t count);
  void add_bias_and_addend();
  void activate();
  Accuracy measure(const HostTensor& out, bool is_exact, const HostTensor& computed_scales,
                   std::optional<double> drift = {}) const;
  void check_drift(const HostTensor& out, double drift, ErrorMeasure& errors) const;
  void check_idle_rows(const HostTensor& out, const HostTensor& addend, ErrorMeasure& errors) const;

  const GemmInputs* inputs_;
  std::vector<std::int64_t> groups_of_rows_;
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> columns_;  // Of out; until `activate`, rows of b.
  std::vector<double> values_;         // [rows_, columns_]
  std::vector<double> ceilings_;       // Likewise: |a| |b|, which no partial sum exceeds.
};

}  // namespace quantkernels::reference
