// The table or CSV, printed a row at a time as the instances finish.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "core/operation.hpp"

namespace quantkernels::profiler {

/// Throws if the output cannot be written.
void print_line(const std::string& line);

struct Result {
  Candidate candidate;
  bool is_default = false;
  std::optional<reference::Accuracy> accuracy{};
  std::optional<double> microseconds{};

  /// A statistical bound cannot fail on too few outputs; a fault or an exact bound can.
  bool is_wrong() const;
};

class Report {
 public:
  struct Problem {
    std::string operation;
    std::string summary;
    Work work;
  };

  Report(Problem problem, const Context& context, std::span<const Candidate> candidates,
         bool is_csv);

  void print_header() const;
  void print(const Result& result) const;

 private:
  Problem problem_;
  std::string device_;
  std::size_t name_width_ = 0;
  bool is_csv_;
};

}  // namespace quantkernels::profiler
