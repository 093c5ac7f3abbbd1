#include "options.hpp"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <quantkernels/device.hpp>

namespace qk = quantkernels;

namespace {

qk::Device device_named(const std::string& name) {
  const std::string word = CLI::detail::to_lower(name);
  if (word == "best") return qk::best_device();
  if (word == "cpu") return qk::Device::cpu();
  if (word == "gpu") return qk::Device::gpu();
  if (word.starts_with("gpu:")) {
    int index = 0;
    const char* end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data() + 4, end, index);
    if (error == std::errc{} && stop == end) return qk::Device::gpu(index);
  }
  throw CLI::ValidationError("--device is \"" + name + "\"; use best, cpu, gpu or gpu:<index>");
}

}  // namespace

Options parse_options(int argc, char** argv, const char* description) {
  Options options;
  std::string file = SAMPLE_FILE;
  std::string device = "best";
  bool causal = false;

  CLI::App app(description);
  app.add_option("file", file, "Safetensors with Q, K and V; the bundled sample unless given");
  app.add_option("--q", options.q_name, "Q's name in the file")->capture_default_str();
  app.add_option("--k", options.k_name, "K's name in the file")->capture_default_str();
  app.add_option("--v", options.v_name, "V's name in the file")->capture_default_str();
  app.add_flag("--heads-first", options.heads_first,
               "The tensors are [batch, heads, tokens, head size], not tokens before heads");
  app.add_flag("--causal,!--no-causal", causal, "Else the file's \"causal\", else no mask");
  app.add_option("--softmax-scale", options.softmax_scale,
                 "Else the file's \"softmax_scale\", else 1 / sqrt(head size)");
  app.add_option("--device", device, "best, cpu, gpu or gpu:<index>")->capture_default_str();
  try {
    app.parse(argc, argv);
    if (const float scale = options.softmax_scale.value_or(1); !std::isfinite(scale)) {
      throw CLI::ValidationError("--softmax-scale is " + std::to_string(scale) + ", not finite");
    }
    if (app.count("--causal") > 0) options.causal = causal;
    options.file = file;
    options.device = device_named(device);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  return options;
}
