// One attention layer of an inference engine: a prefill, then a decode loop, over a paged FP8
// KV cache. On a GPU, every decode step replays one captured graph.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <quantkernels/quantkernels.hpp>
#include <string>
#include <vector>

#include "support/device_memory.hpp"
#include "support/graph.hpp"
#include "support/timing.hpp"
#include "support/toy_model.hpp"

namespace qk = quantkernels;

namespace {

using Model = ToyModel;

/// The state that persists between steps.
struct Cache {
  Cache(const Model& model, DeviceMemory& memory)
      // Calibration would give this scale. It puts 8 at the top of e4m3's range.
      : scale(memory.upload<float>({{1}, {8 / qk::E4M3::largest}})),
        k{memory.allocate(qk::DType::e4m3, shape), scale},
        v{memory.allocate(qk::DType::e4m3, shape), scale},
        page_table(memory.allocate(qk::DType::int32, {Model::sequences, Model::pages_each})),
        cos(memory.upload<float>(Model::rotary_table(std::cos))),
        sin(memory.upload<float>(Model::rotary_table(std::sin))) {
    memory.write(page_table, model.page_table());
  }

  qk::Dims shape{std::int64_t{Model::sequences} * Model::pages_each, Model::page_size,
                 Model::kv_heads, Model::head_size};
  qk::Tensor scale;
  qk::Operand k, v;
  qk::Tensor page_table, cos, sin;
};

/// The two calls for a step of `tokens` tokens. A step's contents change, but not their addresses.
class Layer {
 public:
  Layer(std::int64_t tokens, std::int64_t most_each, const Cache& cache, DeviceMemory& memory)
      : memory_(memory),
        qkv_(memory.allocate(qk::DType::bf16, {tokens, Model::fused_heads, Model::head_size})) {
    const auto indices = [&](std::int64_t count) {
      return memory.allocate(qk::DType::int32, {count});
    };
    const qk::Dims query_shape{tokens, Model::heads, Model::head_size};
    const qk::Operand q8{memory.allocate(qk::DType::e4m3, query_shape), cache.scale};

    append_ = {.k = heads_of_qkv(Model::heads, Model::kv_heads),
               .v = heads_of_qkv(Model::heads + Model::kv_heads, Model::kv_heads),
               .slots = indices(tokens),
               .k_cache = cache.k,
               .v_cache = cache.v,
               .q = heads_of_qkv(0, Model::heads),
               .q_out = q8,
               .rotary = {.positions = indices(tokens), .cos = cache.cos, .sin = cache.sin}};
    attention_ = {.q = q8,
                  .k = cache.k,
                  .v = cache.v,
                  .out = memory.allocate(qk::DType::bf16, query_shape),
                  .cu_seqlens_q = indices(Model::sequences + 1),
                  .kv_lengths = indices(Model::sequences),
                  .page_table = cache.page_table,
                  .max_seqlen_q = most_each,
                  .causal = true};
  }

  void load(const Step& step) const {
    std::vector<qk::Bf16> qkv(step.qkv.size());
    std::ranges::transform(step.qkv, qkv.begin(), qk::Bf16::from);
    memory_.write(qkv_, qkv);
    memory_.write(append_.slots, step.slots);
    memory_.write(append_.rotary.positions, step.positions);
    memory_.write(attention_.cu_seqlens_q, step.starts);
    memory_.write(attention_.kv_lengths, step.lengths);
  }

  void operator()(const qk::Context& context) const {
    qk::append_kv(append_, context);
    qk::attention(attention_, context);
  }

  const qk::AttentionArgs& attention() const { return attention_; }
  std::vector<float> output() const { return memory_.download<qk::Bf16>(attention_.out.values); }

 private:
  qk::Tensor heads_of_qkv(std::int64_t first, std::int64_t count) const {
    return {static_cast<qk::Bf16*>(qkv_.data()) + first * Model::head_size,
            {qkv_.shape()[0], count, Model::head_size},
            qkv_.strides()};
  }

  DeviceMemory& memory_;
  qk::Tensor qkv_;
  qk::AppendKvArgs append_;
  qk::AttentionArgs attention_;
};

void report(const char* label, double time, double error, const Layer& layer,
            const qk::Context& context) {
  const std::string instance(qk::plan(layer.attention(), context).instance);
  std::printf("%-24s %7.3f ms %9.2e  %s\n", label, time, error, instance.c_str());
}

}  // namespace

int main() try {
  Model model;
  DeviceMemory memory(qk::best_device());
  const Cache cache(model, memory);
  std::printf("%-24s %10s %9s  %s\n", "step", "time", "error", "attention's instance");

  const std::vector<int> prompts{200, 3, 77, 130};
  const Step first = model.advance(prompts);
  const Layer prefill(first.starts.back(), std::ranges::max(prompts), cache, memory);
  qk::Context context = memory.context_for(prefill.attention());
  prefill.load(first);
  double time = milliseconds_per_call([&] { prefill(context); }, context);
  report("prefill", time, model.error_of(prefill.output(), first), prefill, context);

  const Layer decode(Model::sequences, 1, cache, memory);
  context = memory.context_for(decode.attention());
  const auto replay = capture(decode, context);
  double worst_error = 0;
  for (int token = 0; token < 40; ++token) {
    const Step step = model.advance(std::vector<int>(Model::sequences, 1));
    decode.load(step);
    replay();
    const double error = model.error_of(decode.output(), step);
    if (std::isnan(error) || error > worst_error) worst_error = error;
  }
  time = milliseconds_per_call(replay, context);
  report("decode, worst of 40", time, worst_error, decode, context);

  std::printf("\nError: relative L2 against float64 attention on the unquantised values.\n");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
