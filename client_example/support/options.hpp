// The command line that the C++ examples share.
#pragma once

#include <filesystem>
#include <optional>
#include <quantkernels/call.hpp>
#include <string>

struct Options {
  std::filesystem::path file;
  std::string q_name = "q";
  std::string k_name = "k";
  std::string v_name = "v";
  bool heads_first = false;
  std::optional<bool> causal;  ///< This and the next override the file's metadata.
  std::optional<float> softmax_scale;
  quantkernels::Device device;
};

/// Exits after --help and after a mistake.
Options parse_options(int argc, char** argv, const char* description);
