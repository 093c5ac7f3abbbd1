#include "attention/each_feature.hpp"

#include <algorithm>
#include <tuple>

#include "quantkernels/device.hpp"

namespace quantkernels::test {
namespace {

std::vector<AttentionSubject> default_choices() {
  using enum DType;
  std::vector<AttentionSubject> all;
  for (const Device device : {Device::cpu(), Device::gpu()}) {
    for (const auto& [type, value_type, scaling] : {std::tuple{fp32, none, Scaling::none},
                                                    {fp16, none, Scaling::none},
                                                    {bf16, none, Scaling::none},
                                                    {e4m3, none, Scaling::none},
                                                    {e4m3, none, Scaling::tensor},
                                                    {e4m3, none, Scaling::block},
                                                    {e4m3fnuz, none, Scaling::block},
                                                    {bf16, e4m3, Scaling::none},
                                                    {bf16, e4m3, Scaling::tensor},
                                                    {fp16, e4m3, Scaling::block},
                                                    {bf16, e4m3fnuz, Scaling::tensor},
                                                    {fp16, int8, Scaling::tensor},
                                                    {bf16, int8, Scaling::block},
                                                    {int8, bf16, Scaling::tensor},
                                                    {int8, fp16, Scaling::block},
                                                    {int8, e4m3, Scaling::block},
                                                    {int8, none, Scaling::block}}) {
      all.push_back({.context = {.device = device},
                     .type = type,
                     .value_type = value_type,
                     .scaling = scaling});
    }
  }
  return all;
}

std::vector<AttentionSubject> choices_and_instances() {
  std::vector<AttentionSubject> all = default_choices();
  for (const Instance& instance : instances_of("attention")) {
    all.push_back(AttentionSubject::of(instance));
  }
  return all;
}

bool reads_fnuz(Device device) {
  return device.kind == DeviceKind::cpu || device_info(device).target == "gfx942";
}

}  // namespace

void AttentionFeature::SetUp() {
  subject_ = GetParam();
  Device& device = subject_.context.device;
  if (subject_.is_pinned()) {
    const Instance& instance =
        *std::ranges::find(built_instances(), subject_.context.instance, &Instance::name);
    device = device_for(instance);
    skip_if_its_code_is_shared(instance, {"RandomCombinations"});
    return;
  }
  skip_unless_present(device);
  for (const DType type : {subject_.type, subject_.value_type}) {
    if (type != DType::none) skip_unless_enabled(type);
    if (type == DType::e4m3fnuz && !reads_fnuz(device)) skip("this GPU does not take FNUZ");
  }
}

void AttentionFeature::TearDown() {
  if (taken_ == 0 && !IsSkipped() && !HasFailure()) {
    GTEST_SKIP() << "the instance leaves these problems to others";
  }
}

bool AttentionFeature::takes(const AttentionCase& problem) {
  if (HasFailure() || subject_.refuses(problem)) return false;
  ++taken_;
  return true;
}

void AttentionFeature::check(const AttentionCase& problem) {
  if (takes(problem)) subject_.check(problem);
}

void AttentionFeature::check_each(const std::vector<AttentionCase>& problems,
                                  const Change& change) {
  for (AttentionCase problem : problems) {
    change(problem);
    check(problem);
  }
}

std::vector<Scaling> AttentionFeature::scalings(bool is_paged) const {
  using enum Scaling;
  if (subject_.scaling == none) return {none};
  const bool is_fine = subject_.scaling == block;
  std::vector<Scaling> all = is_fine ? std::vector{block, token} : std::vector{tensor, head};
  if (is_fine == is_paged) all.push_back(batch_and_head);
  return all;
}

std::vector<DType> AttentionFeature::byte_out_types() const {
  std::vector<DType> types{DType::e4m3, DType::e4m3fnuz, DType::int8};
  std::erase_if(types, [&](DType type) {
    return !is_enabled(type) || (type == DType::e4m3fnuz && !reads_fnuz(subject_.context.device));
  });
  return types;
}

AttentionCase AttentionFeature::dense_prefill() { return {.queries = 140, .keys = 270}; }

AttentionCase AttentionFeature::dense_decode() {
  return {.batches = 2, .queries = 3, .keys = 290, .heads = 8, .kv_heads = 2};
}

AttentionCase AttentionFeature::packed_prefill() {
  return {.query_lengths = {0, 7, 133, 40}, .key_lengths = {5, 0, 200, 33}, .packs_keys = true};
}

AttentionCase AttentionFeature::paged_prefill() {
  return {.query_lengths = {70, 0, 35},
          .key_lengths = {261, 9, 35},
          .page_size = 16,
          .spare_keys = 20,
          .spare_tokens = 2};
}

AttentionCase AttentionFeature::paged_decode() {
  return {.queries = 1,
          .key_lengths = {300, 1, 0, 47, 128},
          .heads = 12,
          .kv_heads = 2,
          .page_size = 16,
          .spare_keys = 20,
          .spare_tokens = 2};
}

std::vector<AttentionCase> AttentionFeature::usual_calls() {
  return {dense_prefill(), dense_decode(), packed_prefill(), paged_prefill(), paged_decode()};
}

INSTANTIATE_TEST_SUITE_P(, AttentionFeature, testing::ValuesIn(choices_and_instances()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(, AttentionServing, testing::ValuesIn(default_choices()),
                         testing::PrintToStringParamName());

}  // namespace quantkernels::test
