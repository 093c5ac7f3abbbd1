// Finding qk-profile's commands in a list that someone typed, or in a program's log.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quantkernels::profiler {

struct ListedProblem {
  std::int64_t line;
  std::string command;  ///< An operation and its options, with single spaces
  bool is_logged;       ///< The library wrote it.
};

struct ProblemList {
  std::vector<ListedProblem> problems;  ///< Each once, in order
  std::int64_t other_lines = 0;         ///< Neither problems, comments nor blank
  std::int64_t first_other_line = 0;
};

/// Throws std::invalid_argument if the stream cannot be read, or is not lines of text.
ProblemList read_problem_list(std::istream& stream);

/// What a tuning file calls the problem of a logged command: it less its device and instance.
/// Nothing if the command lacks those.
std::optional<std::string> logged_problem(std::string_view command);

}  // namespace quantkernels::profiler
