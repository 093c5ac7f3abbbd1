// Each refusal names the argument, its value and the fix, and nothing is written.
#include <cmath>

#include "api/small_call.hpp"

namespace quantkernels::test {
namespace {

using enum Status;
using Args = qk_attention_args;

/// Arguments are checked before the build is, so these hold under any DTYPES.
void expect_refused(void (*spoil)(Args&), Status status, Fragments fragments) {
  SmallCall call({.type = DType::e4m3, .scaling = Scaling::block});
  spoil(call.args);
  call.expect_refused(status, fragments);
}

void drop_scales(Args& args) {
  for (qk_operand* operand : {&args.q, &args.k, &args.v}) {
    *operand = Operand{Tensor(operand->values)}.to_c();
  }
}

void* moved(void* pointer, int bytes) { return static_cast<char*>(pointer) + bytes; }

TEST(Refusal, MalformedTensors) {
  expect_refused([](Args& a) { a.k = {}; }, invalid, {"k is missing", "give it a tensor"});
  expect_refused([](Args& a) { a.lse.dtype = QK_DTYPE_NONE; }, invalid, {"lse", "no dtype", "set"});
  expect_refused([](Args& a) { a.q.values.dtype = 99; }, invalid, {"q has dtype 99", "QK_DTYPE_"});
  expect_refused([](Args& a) { a.q.values.dtype = -1; }, invalid, {"q has dtype -1", "QK_DTYPE_"});
  expect_refused([](Args& a) { a.v.values.rank = 9; }, invalid, {"v has rank 9", "0 to 8"});
  expect_refused([](Args& a) { a.v.scales.rank = -1; }, invalid,
                 {"v.scales has rank -1", "0 to 8"});
  expect_refused([](Args& a) { a.q.values.shape[1] = -5; }, invalid,
                 {"q has shape [2, -5, 4, 16]", "negative"});
  expect_refused([](Args& a) { a.k.values.strides[1] = -32; }, unsupported,
                 {"k has strides [6400, -32, 16, 1]", "copy it"});
  expect_refused([](Args& a) { a.k.values.strides[0] = INT64_MAX; }, invalid,
                 {"k [2, 200, 2, 16]", "9223372036854775807", "2^56"});
  expect_refused([](Args& a) { a.out.values.data = moved(a.out.values.data, 2); }, invalid,
                 {"out is at 0x", "aligned to 4 bytes"});
}

TEST(Refusal, ShapesThatDisagree) {
  SmallCall call({.type = DType::e4m3});
  const Args valid = call.args;
  const auto expect = [&](qk_tensor& tensor, int axis, std::int64_t size, Fragments fragments) {
    tensor.shape[axis] = size;
    call.expect_refused(invalid, fragments);
    call.args = valid;
  };
  Args& a = call.args;
  expect(a.k.values, 0, 1,
         {"k [1, 200, 2, 16] has batch size 1", "q [2, 5, 4, 16] has 2", "equal"});
  expect(a.k.values, 3, 8, {"k [2, 200, 2, 8] has head size 8", "q [2, 5, 4, 16] has 16", "equal"});
  expect(a.v.values, 0, 1, {"v [1, 200, 2, 16] has batch size 1", "equal"});
  expect(a.v.values, 1, 199, {"v [2, 199, 2, 16] has length 199", "has 200", "equal"});
  expect(a.v.values, 2, 1, {"v [2, 200, 1, 16] has head count 1", "has 2", "equal"});
  expect(a.out.values, 1, 4, {"out has shape [2, 4, 4, 16]", "needs [2, 5, 4, 16]"});
  expect(a.lse, 1, 5, {"lse has shape [2, 5, 5]", "[batch, heads, queries] needs [2, 4, 5]"});
  a.q.values.rank = 3;
  call.expect_refused(invalid, {"q has shape [2, 5, 4]", "[batch, queries, heads, head size]"});
}

TEST(Refusal, HeadsThatDoNotDivide) {
  expect_refused(
      [](Args& a) {
        drop_scales(a);
        a.q.values.shape[2] = 7;
        a.k.values.shape[2] = a.v.values.shape[2] = 3;
      },
      invalid, {"q has 7 heads", "multiple of k's 3"});
  expect_refused(
      [](Args& a) {
        drop_scales(a);
        a.k.values.shape[2] = a.v.values.shape[2] = 0;
      },
      invalid, {"q has 4 heads", "multiple of k's 0"});
}

TEST(Refusal, SizesAndStridesPastTheLimits) {
  expect_refused([](Args& a) { a.q.values.shape[3] = 513; }, unsupported,
                 {"q [2, 5, 4, 513]", "1 to 512"});
  expect_refused([](Args& a) { a.v.values.shape[3] = 0; }, unsupported,
                 {"v [2, 200, 2, 0]", "1 to 512"});
  expect_refused(
      [](Args& a) {
        drop_scales(a);
        a.k.values.shape[1] = 4294967296 + 200;
      },
      unsupported, {"k [2, 4294967496, 2, 16]", "split the call"});
  expect_refused([](Args& a) { a.v.values.strides[3] = 2; }, unsupported,
                 {"v has strides [6400, 32, 16, 2]", "contiguous"});
  expect_refused([](Args& a) { a.out.values.strides[3] = 2; }, unsupported,
                 {"out has strides [320, 64, 16, 2]", "contiguous"});
}

TEST(Refusal, Types) {
  expect_refused([](Args& a) { a.q.values.dtype = QK_DTYPE_INT32; }, unsupported,
                 {"q is int32", "e4m3, e4m3fnuz, int8, fp16, bf16"});
  expect_refused([](Args& a) { a.k.values.dtype = QK_DTYPE_BF16; }, unsupported,
                 {"q, k and v are e4m3, bf16 and e4m3", "one type"});
  expect_refused([](Args& a) { a.out.values.dtype = QK_DTYPE_E5M2; }, unsupported,
                 {"out is e5m2", "fp32, fp16, bf16"});
  expect_refused([](Args& a) { a.lse.dtype = QK_DTYPE_FP16; }, unsupported,
                 {"lse is fp16", "use fp32"});
  expect_refused([](Args& a) { a.k.scales.dtype = QK_DTYPE_BF16; }, unsupported,
                 {"k.scales is bf16", "use fp32"});
}

TEST(Refusal, Scales) {
  expect_refused(
      [](Args& a) { a.k.scales.shape[1] = 1; }, invalid,
      {"k.scales has shape [2, 1, 2, 1]", "k [2, 200, 2, 16]", "128", "needs [2, 2, 2, 1]"});
  expect_refused([](Args& a) { a.k.block[1] = 100; }, unsupported,
                 {"k.block is [1, 100, 1, 0]", "[1, 128, 1, 0]"});
  expect_refused([](Args& a) { a.q.block[1] = -128; }, invalid,
                 {"q.block is [1, -128, 1, 0]", "positive"});
  expect_refused([](Args& a) { a.v.scales = {}; }, invalid,
                 {"v has block [1, 128, 1, 0] but no scales", "both or neither"});
  expect_refused([](Args& a) { a.out.scales = Tensor(a.q.scales.data, DType::fp32, {}).to_c(); },
                 unsupported, {"out is fp32 with scales", "8-bit"});
  expect_refused(
      [](Args& a) { a.q.values.dtype = a.k.values.dtype = a.v.values.dtype = QK_DTYPE_FP16; },
      unsupported, {"q is fp16 with scales", "8-bit"});
}

TEST(Refusal, FieldsKeptForLaterReleases) {
  expect_refused([](Args& a) { a.k.block_offsets = a.k.scales; }, unsupported,
                 {"k has block_offsets", "leave them out"});
  expect_refused([](Args& a) { a.v.reserved[19] = 1; }, unsupported, {"v.reserved", "zero it"});
}

TEST(Refusal, EachPartOfAnExtensionByName) {
  SmallCall call({.type = DType::e4m3, .scaling = Scaling::block});
  qk_operand_extension extension{};
  const auto expect = [&](Status status, const char* words) {
    call.expect_refused(status, {words});
    extension = {};
    extension.struct_size = sizeof(extension);
  };
  call.args.k.extension = &extension;
  expect(invalid, "k.extension.struct_size is 0");
  extension.zero_points = call.args.k.scales;
  expect(unsupported, "k.zero_points is given");
  extension.tensor_scale = call.args.k.scales;
  expect(unsupported, "k.tensor_scale is given");
  extension.layout = 1;
  expect(unsupported, "k.extension.layout is set");
  call.args.k.reserved[0] = 1;
  expect(invalid, "k.extension is misaligned");
}

TEST(Refusal, NoneForAnEmptyExtension) {
  SmallCall call;
  qk_operand_extension extension{};
  extension.struct_size = sizeof(extension);
  call.args.k.extension = &extension;
  call.expect_success();
}

TEST(Refusal, Options) {
  expect_refused([](Args& a) { a.mask_alignment = 2; }, invalid,
                 {"alignment is 2", "QK_MASK_TOP_LEFT"});
  expect_refused([](Args& a) { a.out.values.dtype = QK_DTYPE_INT8; },
                 is_enabled(DType::int8) ? invalid : Status::not_built, {"int8"});
  expect_refused([](Args& a) { a.softmax_scale = 0.5; }, invalid,
                 {"softmax_scale is 0.5", "has_softmax_scale"});
  SmallCall call(AttentionSubject{});
  call.args.has_softmax_scale = 1;
  call.args.softmax_scale = NAN;
  call.expect_refused(invalid, {"softmax_scale is nan", "finite"});
  call.args.softmax_scale = -INFINITY;
  call.expect_refused(invalid, {"softmax_scale is -inf", "finite"});
}

TEST(Refusal, Contexts) {
  SmallCall call(AttentionSubject{});
  call.context.threads = -1;
  call.expect_refused(invalid, {"context.threads is -1", "use 1 to"});
  call.context.threads = 1000000;
  call.expect_refused(invalid, {"context.threads is 1000000", "use 1 to"});
  call.context.threads = 0;
  call.context.device = {7, 0};
  call.expect_refused(invalid, {"device.kind is 7", "QK_DEVICE_GPU"});
  call.context.device = {QK_DEVICE_CPU, 1};
  call.expect_refused(invalid, {"device.index is 1", "use 0"});
}

TEST(Refusal, NullPointers) {
  SmallCall call;
  expect_failure(qk_attention(nullptr, nullptr), invalid, {"args is null"});
  expect_failure(qk_attention_plan(&call.args, nullptr, nullptr), invalid, {"plan is null"});
  expect_failure(qk_attention_instances(&call.args, nullptr, nullptr, nullptr), invalid,
                 {"visit is null"});
  call.args.v.values.data = nullptr;
  call.expect_run_refused(invalid, {"v [2, 200, 2, 16] has null data", "point it at memory"});
}

TEST(Refusal, OutputsThatOverlap) {
  SmallCall call;
  const Args valid = call.args;
  call.args.out.values.data = call.args.k.values.data;
  call.expect_run_refused(
      invalid, {"out [2, 5, 4, 16] at 0x", "overlaps k [2, 200, 2, 16]", "its own memory"});
  call.args = valid;
  call.args.lse.data = moved(call.args.out.values.data, 4 * (2 * 5 * 4 * 16 - 1));
  call.expect_run_refused(invalid, {"lse [2, 4, 5] at 0x", "overlaps out", "its own memory"});
  for (const std::int64_t stride : {0, 15}) {
    call.args = valid;
    call.args.out.values.strides[2] = stride;
    call.expect_run_refused(invalid,
                            {"out [2, 5, 4, 16] has strides", "overlap", "its own memory"});
  }
}

TEST(Overlap, IsAllowedAmongInputs) {
  SmallCall call;
  call.inputs.v = call.inputs.k;
  call.args.v = call.args.k;
  call.expect_success();
}

TEST(Overlap, IsNotSeenInOutputsThatInterleave) {
  SmallCall call;
  const DeviceTensor both(Device::cpu(), DType::fp32, {2, 5, 4, 17});
  const auto* first = static_cast<const float*>(both.view().data());
  call.args.out.values = Tensor(first, {2, 5, 4, 16}, both.view().strides()).to_c();
  call.args.lse = Tensor(first + 16, {2, 4, 5}, {5 * 4 * 17, 17, 4 * 17}).to_c();
  EXPECT_EQ(call.run(), QK_OK) << qk_last_error();
  call.args.lse.data = moved(call.args.lse.data, -4);
  call.expect_run_refused(invalid, {"lse", "overlaps out"});
}

// Random layouts of out and lse in one buffer: whenever two elements share memory, it is refused.
TEST(Overlap, IsNeverMissed) {
  SmallCall call;
  std::vector<float> memory(1 << 14);
  reference::Random random(1);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    const std::int64_t row = random.between(15, 20);
    const std::int64_t token = 4 * row + random.between(-1, 2);
    const Dims out_strides{5 * token + random.between(-1, 2), token, row, 1};
    const Dims lse_strides{out_strides[0] + random.between(0, 1), row,
                           token + random.between(0, 1)};
    const std::int64_t lse_start = random.between(0, random.coin() ? 40 : 1000);
    call.args.out.values = Tensor(memory.data(), {2, 5, 4, 16}, out_strides).to_c();
    call.args.lse = Tensor(memory.data() + lse_start, {2, 4, 5}, lse_strides).to_c();
    if (call.run() != QK_OK) continue;

    ++accepted;
    std::vector<int> uses(memory.size());
    for (int index = 0; index < 2 * 5 * 4; ++index) {
      const int batch = index / 20;
      const int query = index / 4 % 5;
      const int head = index % 4;
      const std::int64_t start = batch * out_strides[0] + query * token + head * row;
      for (int i = 0; i < 16; ++i) ASSERT_EQ(++uses[start + i], 1) << "round " << round;
      ASSERT_EQ(++uses[lse_start + batch * lse_strides[0] + head * row + query * lse_strides[2]], 1)
          << "round " << round;
    }
  }
  EXPECT_GT(accepted, 50);
}

}  // namespace
}  // namespace quantkernels::test
