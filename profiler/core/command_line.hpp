// Reading qk-profile's command line, and the lines of a list of problems.
#pragma once

#include <memory>
#include <string>

#include "core/matrix_query.hpp"
#include "core/operation.hpp"
#include "core/profile.hpp"
#include "core/tune.hpp"

namespace quantkernels::profiler {

/// Only the part that `name` stands for is filled.
struct Command {
  std::string name;  ///< An operation, "matrix" or "tune"; empty once --help has been answered.
  std::unique_ptr<Operation> operation;
  Settings settings;
  MatrixQuery matrix;
  TuneSettings tune;
};

/// Throws std::invalid_argument with the fix.
Command read_command(int count, char** arguments);

/// The same for an operation and its options in one string.
Command read_problem(const std::string& line);

}  // namespace quantkernels::profiler
