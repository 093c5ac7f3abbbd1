// Plain float64 attention, to measure errors against. It does not use the library.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "recording.hpp"

/// A row is one head's output for one query. Where all of them would take more than a few seconds,
/// it holds a random sample, the same on every run.
class Reference {
 public:
  explicit Reference(const Recording& input);

  /// The L2 norm of the difference over that of the reference.
  double relative_error(const std::vector<float>& out) const;

  /// "all 4500 rows", or "512 of 131072 rows".
  std::string coverage() const;

 private:
  struct Row {
    std::int64_t index;
    std::vector<double> values;
  };

  std::int64_t total_rows_;
  std::vector<Row> rows_;
};
