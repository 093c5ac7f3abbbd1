#include "recording.hpp"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <quantkernels/device.hpp>

#include "fail.hpp"
#include "safetensors.hpp"

namespace {

using enum Recording::Axis;

HostTensor swap_middle_axes(const HostTensor& from) {
  const auto& shape = from.shape;
  HostTensor to{{shape[0], shape[2], shape[1], shape[3]}, {}};
  to.values.reserve(from.values.size());
  for (std::int64_t outer = 0; outer < shape[0]; ++outer) {
    for (std::int64_t token = 0; token < shape[2]; ++token) {
      for (std::int64_t head = 0; head < shape[1]; ++head) {
        const float* row = &from.values[((outer * shape[1] + head) * shape[2] + token) * shape[3]];
        to.values.insert(to.values.end(), row, row + shape[3]);
      }
    }
  }
  return to;
}

HostTensor read_operand(SafetensorsFile& file, const std::string& name, bool heads_first) {
  HostTensor tensor = file.read(name);
  if (tensor.shape.size() != 4) {
    fail(R"(tensor "{}" is {}, but must have 4 axes: [batch, tokens, heads, head size])", name,
         tensor.shape);
  }
  if (tensor.values.empty()) fail(R"(tensor "{}" is {}, which is empty)", name, tensor.shape);
  const auto bad = std::ranges::find_if(tensor.values, [](float x) { return !std::isfinite(x); });
  if (bad != tensor.values.end()) {
    fail(R"(tensor "{}" holds {} at element {}, but every value must be finite)", name, *bad,
         bad - tensor.values.begin());
  }
  if (heads_first) return swap_middle_axes(tensor);
  return tensor;
}

void check_shapes(const Recording& input) {
  const auto& q = input.q.shape;
  const auto& k = input.k.shape;
  const auto& v = input.v.shape;
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    fail(
        "{}, but as [batch, tokens, heads, head size] q is {}, k is {} and v is {}; "
        "--heads-first swaps the middle axes",
        rule, q, k, v);
  };
  require(q[batch] == k[batch] && k[batch] == v[batch], "q, k and v must have one batch size");
  require(q[head_size] == k[head_size], "q and k must have one head size");
  require(k[tokens] == v[tokens], "k and v must have equally many tokens");
  require(k[heads] == v[heads], "k and v must have equally many heads");
  require(q[heads] % k[heads] == 0, "k's heads must divide q's");
}

bool is_causal(const SafetensorsFile& file) {
  const std::string text = file.metadata("causal").value_or("false");
  if (text == "1" || strcasecmp(text.c_str(), "true") == 0) return true;
  if (text == "0" || strcasecmp(text.c_str(), "false") == 0) return false;
  fail(R"(the metadata's "causal" is "{}", not true or false; pass --causal or --no-causal)", text);
}

float softmax_scale(const SafetensorsFile& file, std::int64_t size) {
  const std::optional<std::string> text = file.metadata("softmax_scale");
  if (!text) return 1 / std::sqrt(static_cast<float>(size));
  char* end = nullptr;
  const float scale = std::strtof(text->c_str(), &end);
  if (text->empty() || *end != '\0' || !std::isfinite(scale)) {
    fail(R"(the metadata's "softmax_scale" is "{}", not a number; pass --softmax-scale)", *text);
  }
  return scale;
}

}  // namespace

Recording load_recording(const Options& options) try {
  SafetensorsFile file(options.file);
  Recording input{.q = read_operand(file, options.q_name, options.heads_first),
                  .k = read_operand(file, options.k_name, options.heads_first),
                  .v = read_operand(file, options.v_name, options.heads_first)};
  check_shapes(input);
  input.causal = options.causal ? *options.causal : is_causal(file);
  input.softmax_scale = options.softmax_scale ? *options.softmax_scale
                                              : softmax_scale(file, input.q.shape[head_size]);
  return input;
} catch (const std::runtime_error& error) {
  fail("{}: {}", options.file.string(), error.what());
}

void print_problem(const Recording& input, const Options& options) {
  const quantkernels::DeviceInfo device = quantkernels::device_info(options.device);
  const auto& q = input.q.shape;
  const auto& k = input.k.shape;
  fmt::print("{}: batch {}, {} queries, {} keys, {}/{} heads of size {}, {}\non {} ({})\n\n",
             options.file.filename().string(), q[batch], q[tokens], k[tokens], q[heads], k[heads],
             q[head_size], input.causal ? "causal" : "not causal", device.name, device.target);
}
