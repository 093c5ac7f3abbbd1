#include "core/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <initializer_list>
#include <system_error>

namespace quantkernels::profiler {
namespace {

/// A row's columns as text; empty where there is nothing to say.
struct Cells {
  std::string mark{};
  std::string instance{};
  std::string microseconds{};
  std::string rate{};
  std::string workspace{};
  std::string error{};
  std::string bound{};
  std::string check{};
  std::string note{};
  std::string bandwidth{};
};

Cells cells_of(const Result& result, const Work& work) {
  Cells cells{.mark = result.is_default ? "*" : "",
              .instance = std::string(result.candidate.instance)};
  if (!result.candidate.can_run()) {
    cells.check = "refused";
    cells.note = result.candidate.refusal;
    return cells;
  }
  cells.workspace = std::to_string(result.candidate.workspace_bytes);
  if (const auto& microseconds = result.microseconds) {
    cells.microseconds = fmt::format("{:.2f}", *microseconds);
    cells.rate = fmt::format("{:.4g}", work.amount == 0 ? 0 : work.amount * 1e6 / *microseconds);
    if (work.traffic > 0)
      cells.bandwidth = fmt::format("{:.3g}", work.traffic / 1e6 / *microseconds);
  }
  if (const auto& accuracy = result.accuracy) {
    cells.error = fmt::format("{:.2e}", accuracy->error);
    cells.bound = fmt::format("{:.2e}", accuracy->bound);
    if (accuracy->passes()) {
      cells.check = "pass";
    } else if (result.is_wrong()) {
      cells.check = "FAIL";
      cells.note = accuracy->describe();
    } else {
      cells.check = "unsure";
      cells.note = fmt::format("the bound needs {} outputs, and there are {}",
                               reference::outputs_per_measure, accuracy->outputs);
    }
  }
  return cells;
}

void print_aligned(const Cells& cells, std::size_t name_width, const Work& work) {
  const std::string bandwidth = work.traffic > 0 ? fmt::format("  {:>8}", cells.bandwidth) : "";
  std::string line = fmt::format("{:1} {:{}}  {:>10}  {:>9}{}  {:>10}  {:>8}  {:>8}  {}{}{}",
                                 cells.mark, cells.instance, name_width, cells.microseconds,
                                 cells.rate, bandwidth, cells.workspace, cells.error, cells.bound,
                                 cells.check, cells.note.empty() ? "" : ": ", cells.note);
  line.erase(line.find_last_not_of(' ') + 1);
  print_line(line);
}

std::string quoted(std::string_view field) {
  if (field.find_first_of(",\"\r\n") == std::string_view::npos) return std::string(field);
  std::string text = "\"";
  for (const char letter : field) text.append(letter == '"' ? 2 : 1, letter);
  return text + "\"";
}

void print_csv(std::initializer_list<std::string_view> fields) {
  std::string line;
  for (const std::string_view field : fields) line += quoted(field) + ",";
  line.pop_back();
  print_line(line);
}

std::string name_of(const Context& context) {
  const DeviceInfo info = device_info(context.device);
  if (context.device.kind == DeviceKind::gpu) return fmt::format("{} ({})", info.name, info.target);
  const int threads = context.threads != 0 ? context.threads : info.compute_units;
  return fmt::format("{} ({}, {} thread{})", info.name, info.target, threads,
                     threads == 1 ? "" : "s");
}

}  // namespace

void print_line(const std::string& line) {
  if (std::puts(line.c_str()) == EOF || std::fflush(stdout) == EOF) {
    throw std::system_error(errno, std::generic_category(), "cannot write the report");
  }
}

bool Result::is_wrong() const {
  if (!accuracy || accuracy->passes()) return false;
  return accuracy->bound_applies() || accuracy->bound == 0 || !accuracy->fault.empty();
}

Report::Report(Problem problem, const Context& context, std::span<const Candidate> candidates,
               bool is_csv)
    : problem_(std::move(problem)), device_(name_of(context)), is_csv_(is_csv) {
  for (const Candidate& candidate : candidates) {
    name_width_ = std::max(name_width_, candidate.instance.size());
  }
}

void Report::print_header() const {
  if (is_csv_) {
    print_csv({"operation", "problem", "device", "instance", "default", "microseconds", "rate",
               "unit", "workspace_bytes", "error", "bound", "check", "note",
               "terabytes_per_second"});
    return;
  }
  print_line(fmt::format("{}: {}\non {}; * marks the default choice\n", problem_.operation,
                         problem_.summary, device_));
  print_aligned({"", "instance", "time (us)", std::string(problem_.work.unit), "workspace", "error",
                 "bound", "check", "", "TB/s"},
                name_width_, problem_.work);
}

void Report::print(const Result& result) const {
  const Cells cells = cells_of(result, problem_.work);
  if (is_csv_) {
    print_csv({problem_.operation, problem_.summary, device_, cells.instance,
               result.is_default ? "1" : "0", cells.microseconds, cells.rate, problem_.work.unit,
               cells.workspace, cells.error, cells.bound, cells.check, cells.note,
               cells.bandwidth});
  } else {
    print_aligned(cells, name_width_, problem_.work);
  }
}

}  // namespace quantkernels::profiler
