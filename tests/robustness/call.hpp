// A call of any operation in the C API's terms, with a list of its fields for tests to go through.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "quantkernels/quantkernels.h"
#include "reference/random.hpp"
#include "robustness/arena.hpp"
#include "support/manifest.hpp"

namespace quantkernels::test {

struct Call;

struct Operation {
  const char* name;
  std::size_t args_size;
  qk_status (*run)(const void* args, const qk_context*);
  qk_status (*plan)(const void* args, const qk_context*, qk_plan*);
  qk_status (*instances)(const void* args, const qk_context*, qk_candidate_visitor, void*);
  /// Fills in valid arguments, and lists every tensor, absent ones too.
  void (*draw)(Call&);
};

std::span<const Operation> operations();
const Operation& operation_named(std::string_view name);

/// The build's instances of the operation that run on the device.
std::vector<Instance> instances_on(Device device, const Operation& operation);

/// GEMM takes G, M, N and K from `batch`, `rows`, `keys` and `width`.
struct Sizes {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t keys = 1;
  std::int64_t heads = 1;
  std::int64_t width = 1;

  static Sizes small(reference::Random& random);
};

enum class Use { read, written, either };
/// Which optional arguments a call has.
enum class Features { none, random };

struct Call {
  /// A valid call with the instance's types and scales, on the arena, which it clears. Tensors that
  /// do not fit have null data.
  Call(const Operation& operation, const Instance& instance, const Sizes& sizes, Features features,
       reference::Random& random, Arena& arena);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  qk_status run() const { return operation.run(&args, &context); }
  qk_status plan(qk_plan& found) const;
  /// Pins the instance if it can run the call, and gives the call its workspace.
  qk_status prepare();

  // For `Operation::draw`. A type of `none` makes a tensor absent.
  bool maybe() { return has_features && random.coin(); }
  DType maybe(DType type) { return maybe() ? type : DType::none; }
  DType type(const char* role, DType otherwise = DType::none) const;
  static DType built_or(DType type, DType otherwise);
  void tensor(qk_tensor& field, Use use, DType type, const Dims& shape);
  /// With an empty block there are no scales. `sequences` is 0 unless the batch is packed.
  void operand(qk_operand& field, Use use, DType type, const Dims& shape, const Dims& block = {},
               std::int64_t sequences = 0);
  /// Redraws the scales of an operand that has some, in any type, and may add zero points and a
  /// tensor scale. A call has one such operand.
  void extend(qk_operand& field, Use use);
  void indices(qk_tensor& field, DType type, const Dims& shape,
               const std::function<std::int64_t(std::int64_t)>& value_at);
  void enumeration(std::int32_t& field, int count, bool is_drawn = false);

  /// Whether the library looks at the field, as it does not at parts past their count.
  bool is_examined(const void* field) const;
  /// Whether this offset in `args` is past the start of a tensor or an operand, and within it.
  bool is_nested(std::size_t offset) const;
  unsigned char* args_bytes() { return reinterpret_cast<unsigned char*>(&args); }

  struct TensorField {
    qk_tensor* tensor;
    Use use;
  };
  struct EnumerationField {
    std::int32_t* value;
    int count;
  };

  const Operation& operation;
  const Instance& instance;
  Sizes sizes;
  bool has_features;
  reference::Random& random;
  Arena& arena;

  union {
    std::array<std::uint64_t, 1024> words;  // Zeroes all, and has room for a longer struct.
    std::size_t struct_size;
    qk_append_kv_args append_kv;
    qk_attention_args attention;
    qk_attention_backward_args attention_backward;
    qk_dequantize_args dequantize;
    qk_gemm_args gemm;
    qk_merge_attention_args merge_attention;
    qk_moe_args moe;
    qk_norm_args norm;
    qk_norm_backward_args norm_backward;
    qk_prepack_args prepack;
    qk_quant_max_args quant_max;
    qk_quantize_args quantize;
    qk_quantize_heads_args quantize_heads;
    qk_route_args route;
    qk_update_multipliers_args update_multipliers;
  } args{};
  std::array<qk_attention_part, QK_MAX_ATTENTION_PARTS> parts{};
  qk_operand_extension extension{};
  qk_context context{};

  std::vector<TensorField> tensors;
  std::vector<qk_operand*> operands;
  std::vector<EnumerationField> enumerations;
};

}  // namespace quantkernels::test
