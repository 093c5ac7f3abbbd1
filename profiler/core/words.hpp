// Reading what people type. Each function throws std::invalid_argument with the fix.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "quantkernels/call.hpp"
#include "quantkernels/tensor.hpp"

namespace quantkernels::profiler {

std::int64_t read_size(std::string_view text);
Dims read_sizes(std::string_view text);
Device read_device(std::string_view text);
/// Letter case, '_' and '-' make no difference.
std::string read_choice(std::string_view text, const std::vector<std::string>& choices);

std::string lower_case(std::string_view text);
/// Leaves out empty pieces.
std::vector<std::string> split(std::string_view text, std::string_view separators);

}  // namespace quantkernels::profiler
