// Reads the safetensors format: an 8-byte length, a JSON header of that length, then the values.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host_tensor.hpp"

/// Throws std::runtime_error, with the cause, for a file that is damaged or lacks what is asked.
class SafetensorsFile {
 public:
  struct Entry {
    std::string dtype;
    std::vector<std::uint64_t> shape;
    std::uint64_t begin = 0;  ///< This and `end` count bytes from the end of the header.
    std::uint64_t end = 0;
  };

  explicit SafetensorsFile(const std::filesystem::path& path);

  /// Reads an F32, F16 or BF16 tensor, and no other part of the file.
  HostTensor read(const std::string& name);

  std::optional<std::string> metadata(const std::string& key) const;

 private:
  void parse_header(const std::string& text);
  void check_offsets(std::uint64_t data_bytes) const;
  const Entry& entry_named(const std::string& name) const;
  void read_bytes(std::uint64_t offset, void* to, std::uint64_t bytes);
  template <class T>
  HostTensor read_as(const std::string& name, const Entry& entry);

  std::ifstream stream_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
  std::map<std::string, std::string> metadata_;
};
