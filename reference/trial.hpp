// What the operations' trials share. A trial describes one call's tensors, draws their contents,
// and checks the results against float64.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "reference/accuracy.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::reference {

/// Absent unless it has a type. It takes no memory until it is drawn.
struct TrialTensor {
  DType dtype = DType::none;
  Dims shape{};
  HostTensor contents{};

  bool is_present() const { return dtype != DType::none; }
  Tensor described() const { return is_present() ? Tensor(nullptr, dtype, shape) : Tensor(); }
  void draw_normal(std::uint64_t seed, float mean = 0);
  void draw_between(std::uint64_t seed, double least, double most);
  void draw_scales(std::uint64_t seed) { draw_between(seed, 0.01, 0.06); }
  void draw_factors(std::uint64_t seed) { draw_between(seed, 0.6, 1.6); }
  void set_indices(const std::vector<std::int64_t>& indices);
  void poison();
};

/// Puts a tensor where a call will find it. A trial's `check` takes the written ones, absent or
/// not, in the order that they were placed.
using Placer = std::function<Tensor(const TrialTensor&, bool is_written)>;

struct TrialOperand {
  TrialOperand() = default;
  /// An empty block means no scales.
  TrialOperand(DType dtype, const Dims& shape, const Dims& scale_block);

  /// The values and then the scales count as written.
  Operand place(const Placer& placer) const;

  TrialTensor values;
  TrialTensor scales;
  Dims block;
};

using Row = std::vector<double>;

Row row_of(const HostTensor& tensor, std::int64_t row);
double largest_size(std::span<const double> values);
/// By the matrix's definition. An order of 0 is the largest that divides the row, as for a head.
Row hadamard_rotated(const Row& row, std::size_t order = 0);

/// Finds the first result that is not its reference, correctly rounded.
class RoundingCheck {
 public:
  /// Before rounding, a value may be off by `slack`, as fp32 arithmetic is.
  void require_row(const std::string& name, const HostTensor& values, std::int64_t row,
                   const Row& want, double slack, double scale = 1);
  /// That of a block whose largest size is `amax`.
  void require_scale(const std::string& name, double got, double amax, double slack, DType codes);
  void require_near(const std::string& name, double got, double want, double slack);
  /// The rows of the last axis that are not marked are as they were.
  void require_unchanged(const std::string& name, const HostTensor& got, const HostTensor& before,
                         const std::vector<bool>& is_written);

  const Accuracy& result() const { return accuracy_; }

 private:
  Accuracy accuracy_;
};

}  // namespace quantkernels::reference
