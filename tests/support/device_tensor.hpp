// Tensors in a device's memory, placed to expose stray reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "quantkernels/call.hpp"
#include "reference/host_tensor.hpp"

namespace quantkernels::test {

using reference::HostOperand;
using reference::HostTensor;

/// Fills guards, gaps, outputs and workspace. Repeated, it is a NaN in fp32, fp16, bf16 and e4m3,
/// and not one that a cast writes.
inline constexpr std::byte poison{0xFF};

struct Layout {
  Dims strides{};           ///< Row-major unless given. Only the memory near elements is touched.
  std::int64_t offset = 0;  ///< In elements, from a 256-byte boundary.
  /// No guard bytes: the tensor ends with its allocation, so that reading past it is a
  /// segmentation fault on the CPU and the wave simulator, and an error under compute-sanitizer.
  bool is_tight = false;
};

/// Strides that nest the axes in `order`, outermost first. `padding` elements follow each row of
/// the innermost axis, after its size is rounded up to `multiple`.
Dims strides_for(const Dims& shape, const Dims& order, std::int64_t padding = 0,
                 std::int64_t multiple = 1);

/// Every byte around and between the elements is poison. Absent if made from an absent tensor.
class DeviceTensor {
 public:
  DeviceTensor() = default;
  /// An input.
  DeviceTensor(Device device, const HostTensor& contents, const Layout& layout = {});
  /// An output, whose elements are poison too.
  DeviceTensor(Device device, DType dtype, const Dims& shape, const Layout& layout = {});

  const Tensor& view() const { return view_; }

  /// Waits for the default stream. Fails the test if a byte outside the elements has changed.
  HostTensor read() const;
  /// Whether every byte, the elements' included, is as it was made.
  bool is_unchanged() const;

 private:
  /// Bytes of the allocation, by the offset of the first.
  struct Patch {
    std::int64_t start;
    std::vector<std::byte> bytes;
  };

  void place(DType dtype, const Dims& shape, const Layout& layout);
  void upload() const;
  std::vector<Patch> download() const;
  static std::byte* locate(std::vector<Patch>& patches, std::int64_t offset);

  Device device_{};
  std::shared_ptr<std::byte> memory_;
  Tensor view_;
  std::int64_t run_bytes_ = 0;            // The elements lie in contiguous runs of this size,
  std::vector<std::int64_t> run_starts_;  // which start here, in row-major order.
  std::vector<Patch> initial_;
};

struct DeviceOperand {
  DeviceOperand() = default;
  DeviceOperand(Device device, const HostOperand& contents, const Layout& values_layout = {},
                const Layout& scales_layout = {});

  Operand view() const {
    return {values.view(), scales.view(), block, {}, {zero_points.view(), tensor_scale.view()}};
  }
  bool is_unchanged() const {
    return values.is_unchanged() && scales.is_unchanged() && zero_points.is_unchanged() &&
           tensor_scale.is_unchanged();
  }

  DeviceTensor values;
  DeviceTensor scales;
  DeviceTensor zero_points;
  DeviceTensor tensor_scale;
  Dims block;
};

/// Runs a call and waits, with a poisoned and guarded workspace of exactly the planned size.
template <class Args>
void run_guarded(const Args& args, Context context) {
  context.workspace_bytes = plan(args, context).workspace_bytes;
  const DeviceTensor workspace(context.device, DType::int8,
                               {static_cast<std::int64_t>(context.workspace_bytes)},
                               {.offset = 16});  // The least alignment that a caller must give.
  context.workspace = workspace.view().data();
  run(args, context);
  workspace.read();
}

}  // namespace quantkernels::test
