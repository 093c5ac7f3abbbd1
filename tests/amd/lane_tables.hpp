// The tables that AMD's matrix instruction calculator prints.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace amd_tables {

struct Cell {
  int row;
  int column;

  bool operator==(const Cell&) const = default;
  friend std::ostream& operator<<(std::ostream& out, Cell cell) {
    return out << '[' << cell.row << "][" << cell.column << ']';
  }
};

/// By lane, the matrix element in each of its register elements.
using Table = std::vector<std::vector<Cell>>;

/// Skips its tests unless the environment names the tables' folder.
class WithTables : public testing::Test {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("AMD_LANE_LAYOUTS");
    if (folder == nullptr || !std::filesystem::is_directory(folder)) {
      GTEST_SKIP() << "AMD_LANE_LAYOUTS names no folder of tables";
    }
    folder_ = folder;
  }

  const std::filesystem::path& folder() const { return folder_; }

  /// A lane's line reads "5,A[3][7],A[3][8]".
  Table table(const std::string& instruction, char matrix) const {
    std::ifstream file(folder_ / (instruction + "_" + matrix + ".csv"));
    Table lanes;
    for (std::string line; std::getline(file, line);) {
      if (!line.starts_with(std::to_string(lanes.size()) + ",")) continue;
      std::istringstream cells(line.substr(line.find(',') + 1));
      lanes.emplace_back();
      for (std::string cell; std::getline(cells, cell, ',');) {
        EXPECT_EQ(cell.at(0), matrix) << instruction;
        lanes.back().push_back(
            {std::stoi(cell.substr(2)), std::stoi(cell.substr(cell.find("][") + 2))});
      }
    }
    return lanes;
  }

 private:
  std::filesystem::path folder_;
};

}  // namespace amd_tables
