#include "api/core/dropout.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/messages.hpp"

namespace quantkernels::api::inline core {
namespace {

const std::uint64_t* device_number(const Argument& tensor) {
  if (!tensor.is_present()) return nullptr;
  tensor.require_type({DType::int64});
  if (tensor.span_bytes() != sizeof(std::uint64_t)) {
    tensor.require_shape(std::array<std::int64_t, 1>{1}, "a single number");
  }
  return static_cast<const std::uint64_t*>(tensor.data());
}

}  // namespace

SeededDropout dropout_of(const qk_dropout& given, MemoryUse& memory) {
  const double probability = given.probability;
  if (std::isnan(probability) || probability < 0 || probability > 1) {
    fail(Status::invalid, "dropout.probability is {}; use 0 to 1", probability);
  }
  if (std::ranges::any_of(given.reserved, [](std::uint64_t word) { return word != 0; })) {
    fail(Status::unsupported, "dropout.reserved is not zero; zero it, or upgrade the library");
  }
  const Argument seed("dropout.device_seed", given.device_seed);
  const Argument offset("dropout.device_offset", given.device_offset);
  memory.reads({seed, offset});
  const auto threshold = static_cast<std::uint32_t>(std::lround(probability * 65536));
  return {.keep_scale = probability < 1 ? 1 / (1 - probability) : 0,
          .host_stream = {given.seed, given.offset, threshold},
          .device_seed = device_number(seed),
          .device_offset = device_number(offset)};
}

std::string percent_option(const SeededDropout& dropout) {
  return formatted(" --dropout-percent {}", std::lround(dropout.host_stream.threshold / 655.36));
}

}  // namespace quantkernels::api::inline core
