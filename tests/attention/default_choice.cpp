#include "attention/default_choice.hpp"

namespace quantkernels::test {
namespace {

std::vector<AttentionSubject> subjects() {
  std::vector<AttentionSubject> all{{.type = DType::fp32}};
  // Unaligned tensors take a GPU to its general instances.
  for (const auto& [device, placement] : {std::pair{Device::cpu(), Placement::dense},
                                          {Device::gpu(), Placement::dense},
                                          {Device::gpu(), Placement::unaligned}}) {
    for (const auto& [type, scaling] : {std::pair{DType::fp16, Scaling::none},
                                        {DType::bf16, Scaling::none},
                                        {DType::e4m3, Scaling::none},
                                        {DType::e4m3, Scaling::tensor},
                                        {DType::e4m3, Scaling::block}}) {
      all.push_back({.context = {.device = device},
                     .type = type,
                     .scaling = scaling,
                     .placement = placement});
    }
  }
  return all;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(subjects()),
                         testing::PrintToStringParamName());

}  // namespace quantkernels::test
