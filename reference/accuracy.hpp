// The error measure: relative L2 against float64, taken in small parts so that no tile can hide.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "quantkernels/dtype.hpp"

namespace quantkernels::reference {

inline constexpr std::int64_t rows_per_measure = 64;
/// The bounds are statistical, and hold for measures of at least this many outputs.
inline constexpr std::int64_t outputs_per_measure = 1024;

/// What rounding a result to this type adds to an operation's bound.
double output_rounding_bound(DType dtype);

/// How a result compares with its reference.
struct Accuracy {
  double error = 0;  ///< The worst measure's.
  double bound = 0;
  std::string where{};       ///< The worst measure's first part.
  std::int64_t outputs = 0;  ///< How many were measured in all.
  std::string fault{};       ///< Anything else that is wrong, such as a NaN.

  bool passes() const { return fault.empty() && error <= bound; }
  bool bound_applies() const { return outputs >= outputs_per_measure; }
  std::string describe() const;
};

/// Collects outputs part by part. Parts too small to be a measure are pooled with their neighbours.
class ErrorMeasure {
 public:
  void begin_part(const std::string& name);
  /// An infinity or a NaN must be matched, and is not measured.
  void add(double got, double want);
  void require_exactly(double got, double want);
  /// Keeps the first fault.
  void report(const std::string& what, double got, double want);

  Accuracy result(double bound) const;

 private:
  struct Sums {
    std::string where{};
    double squared_error = 0;
    double squared_size = 0;
    std::int64_t outputs = 0;
  };

  std::vector<Sums> measures_;
  std::string part_;
  std::string fault_;
};

}  // namespace quantkernels::reference
