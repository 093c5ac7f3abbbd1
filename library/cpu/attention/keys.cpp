#include "cpu/attention/keys.hpp"

#include <algorithm>

namespace quantkernels::cpu::attention {

void TilePlaces::find(const AttentionProblem& problem, const Sequence& sequence, int scale_row,
                      KeyRange keys) {
  keys_ = keys;
  // No tile crosses a multiple of 128 keys.
  shares_scale_ = problem.is_paged() ? scales_->batch_stride == 0 && scales_->block_stride == 0
                                     : !scales_->is_per_token();
  const std::int64_t token_bytes = tensor_->token_stride * element_bytes_;
  for (int done = 0; done < count();) {
    const KeyPlace place = problem.place_of(sequence, keys.begin + done);
    const int run = std::min(count() - done, problem.key_tokens - place.token);
    const std::int64_t first =
        place.batch * tensor_->batch_stride * element_bytes_ + place.token * token_bytes;
    for (int step = 0; step < run; ++step) offsets_[done + step] = first + step * token_bytes;

    const int scaled = scales_->data == nullptr ? 0 : shares_scale_ ? 1 : run;
    for (int step = 0; step < scaled; ++step) {
      first_scales_[done + step] = scales_->address(problem.is_paged() ? place.batch : scale_row,
                                                    place.token - sequence.key_offset + step, 0);
    }
    done += run;
  }
}

void TilePlaces::read_scales(int kv_head, float factor, PerKey<float>& scales) const {
  const auto scale_of = [&](int key) { return first_scales_[key][kv_head * scales_->head_stride]; };
  if (scales_->data == nullptr || shares_scale_) {
    scales.fill(scales_->data == nullptr ? factor : scale_of(0) * factor);
    return;
  }
  for (int key = 0; key < count(); ++key) scales[key] = scale_of(key) * factor;
}

}  // namespace quantkernels::cpu::attention
