#include "core/matrix_query.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/report.hpp"
#include "quantkernels/device.hpp"
#include "quantkernels/matrix.hpp"

namespace quantkernels::profiler {
namespace {

struct Table {
  std::string title;
  std::vector<MatrixCombination> rows;
};

Table table_of(Device device) {
  const DeviceInfo info = device_info(device);
  return {fmt::format("{} ({})", info.name, info.target), matrix_combinations(device)};
}

Table table_of(const std::string& target) {
  const std::vector<MatrixCombination> rows = matrix_combinations(target);
  return {rows.empty() ? target : std::string(rows.front().target), rows};
}

std::string size_text(std::size_t maximum, std::size_t exact) {
  return maximum != 0 ? fmt::format("<={}", maximum) : std::to_string(exact);
}

std::string_view scale_type_text(const MatrixCombination& row) {
  return row.is_scaled() ? short_name(row.scale_type) : "";
}

std::string scales_text(const MatrixCombination& row) {
  return row.is_scaled() ? fmt::format("{}/{}", scale_type_text(row), row.scale_block) : "";
}

void print_aligned(const Table& table, bool only_used) {
  if (table.rows.empty()) return print_line(table.title + ": no matrix instructions");
  print_line(fmt::format("{}: {} combinations, of which this build uses {}\n", table.title,
                         table.rows.size(),
                         std::ranges::count_if(table.rows, &MatrixCombination::is_used)));
  std::size_t width = std::string_view("instruction").size();
  for (const MatrixCombination& row : table.rows) width = std::max(width, row.instruction.size());

  static constexpr std::string_view columns =
      "{:>4} {:>4} {:>4}  {:8}  {:8}  {:6}  {:6}  {:7}  {:{}}  {}";
  print_line(fmt::format(columns, "M", "N", "K", "A", "B", "C", "D", "scales", "instruction", width,
                         "used by"));
  for (const MatrixCombination& row : table.rows) {
    if (only_used && !row.is_used()) continue;
    print_line(fmt::format(columns, size_text(row.max_msize, row.msize),
                           size_text(row.max_nsize, row.nsize), size_text(row.max_ksize, row.ksize),
                           short_name(row.atype), short_name(row.btype), short_name(row.ctype),
                           short_name(row.dtype), scales_text(row), row.instruction, width,
                           row.is_used() ? row.used_by : "-"));
  }
}

void print_csv(const std::vector<Table>& tables, bool only_used) {
  print_line(
      "target,max_msize,max_nsize,max_ksize,msize,nsize,ksize,atype,btype,ctype,dtype,instruction,"
      "used_by,scale_type,scale_block");
  for (const Table& table : tables) {
    for (const MatrixCombination& row : table.rows) {
      if (only_used && !row.is_used()) continue;
      print_line(fmt::format("{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}", row.target,
                             row.max_msize, row.max_nsize, row.max_ksize, row.msize, row.nsize,
                             row.ksize, short_name(row.atype), short_name(row.btype),
                             short_name(row.ctype), short_name(row.dtype), row.instruction,
                             row.used_by, scale_type_text(row), row.scale_block));
    }
  }
}

}  // namespace

void MatrixQuery::declare(Options& options) {
  options.device("--device", device_, "Default: the best device, unless --target is given");
  options.texts("--target", targets_, "Such as sm_90, gfx942 or amx; needs no such device");
  options.flag("--used", only_used_, "Only the rows that this build has instances for");
  options.flag("--csv", is_csv_, "Print CSV");
}

void MatrixQuery::print() const {
  // Every name is looked up first, so that a mistake prints nothing.
  std::vector<Table> tables;
  if (device_ || targets_.empty()) tables.push_back(table_of(device_ ? *device_ : best_device()));
  for (const std::string& target : targets_) tables.push_back(table_of(target));

  if (is_csv_) return print_csv(tables, only_used_);
  for (const Table& table : tables) {
    if (&table != &tables.front()) print_line("");
    print_aligned(table, only_used_);
  }
}

}  // namespace quantkernels::profiler
