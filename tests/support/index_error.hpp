// The word in which a GPU reports an index that is out of range.
#pragma once

#include "reference/quantize.hpp"
#include "support/device_tensor.hpp"

namespace quantkernels::test {

class IndexErrorWord {
 public:
  explicit IndexErrorWord(Device device)
      : word_(device, reference::tensor_of(std::vector<std::int32_t>{0})) {}

  /// A context, or a test's subject that holds one, whose calls report here.
  Context watching(Context context) const {
    context.index_error = static_cast<IndexError*>(word_.view().data());
    return context;
  }
  template <class Subject>
  Subject watching(Subject subject) const {
    subject.context = watching(subject.context);
    return subject;
  }

  IndexError read() const { return static_cast<IndexError>(word_.read().get(0)); }

 private:
  DeviceTensor word_;
};

}  // namespace quantkernels::test
