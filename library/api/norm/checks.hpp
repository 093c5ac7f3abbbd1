// The checks that norm and norm_backward share.
#pragma once

#include <initializer_list>
#include <string>

#include "api/core/memory_use.hpp"
#include "api/core/tensors.hpp"
#include "problem/norm.hpp"

namespace quantkernels::api::norm {

/// Checks a call's other tensors against its input. An absent one gives an absent result.
class NormInput {
 public:
  explicit NormInput(const qk_tensor& input);

  const Argument& argument() const { return input_; }
  int leading_axes() const { return input_.rank() - 1; }

  /// Without any check. `tensor` has the input's leading sizes, or 1 to repeat along an axis.
  RowTensor rows_of(const Argument& tensor) const;
  /// Of the input's shape.
  RowTensor matrix(const Argument& tensor) const;
  /// Of the input's shape and type.
  RowTensor alike(const Argument& tensor) const;
  RowTensor statistic(const Argument& tensor) const;
  ColumnVector vector(const Argument& tensor) const;
  NormDropout dropout(const qk_dropout& given, bool is_after, MemoryUse& memory) const;

  /// The fields that both directions' arguments have. Who writes the statistics differs.
  template <class Args>
  NormRows common(const Args& args, MemoryUse& memory) const {
    const Argument weight("weight", args.weight);
    const Argument smoothing("smoothing", args.smoothing);
    memory.reads({weight, smoothing});
    return {.type = input_.dtype(),
            .rows = rows_,
            .width = static_cast<int>(input_.size(leading_axes())),
            .is_rms = is_rms(args.kind),
            .weight_offset = args.zero_centered_weight != 0 && weight.is_present() ? 1.0F : 0.0F,
            .input = rows_of(input_),
            .weight = vector(weight),
            .smoothing = vector(smoothing),
            .mean = statistic(Argument("mean", args.mean)),
            .rstd = statistic(Argument("rstd", args.rstd)),
            .dropout = dropout(args.dropout, args.dropout_after != 0, memory)};
  }

 private:
  static bool is_rms(qk_norm_kind kind);

  Argument input_;
  std::int64_t rows_ = 1;
};

void refuse_for_rms(const NormRows& problem, std::initializer_list<Argument> tensors);

/// Records the tensors, allowing an output to alias an input exactly.
void use_in_place(MemoryUse& memory, std::initializer_list<Argument> read,
                  std::initializer_list<Argument> written);

/// " --name" if it is set, for qk-profile to repeat a call.
std::string flag_option(bool is_set, const char* name);
/// `vectors` are all that the call has.
std::string norm_profile_options(const NormRows& problem,
                                 std::initializer_list<ColumnVector> vectors);

}  // namespace quantkernels::api::norm
