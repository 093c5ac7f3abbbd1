// One call from Python: borrows PyTorch's tensors through DLPack and runs an operation on them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "quantkernels/quantkernels.hpp"

namespace quantkernels::python {

namespace nb = nanobind;

/// A type's name. With it, a tensor's bytes are that 8-bit or 4-bit type's codes.
using Format = std::optional<std::string_view>;

enum class Use : std::uint8_t {
  read,         ///< Copied if its address is not a multiple of its element's size.
  read_rows,    ///< Also copied if its last stride is not 1.
  read_matrix,  ///< Like `read_rows`, but an unquantised matrix may be transposed.
  write,        ///< Never copied.
};

/// Whether a tuning file may be in use. Needs the GIL.
bool may_be_tuned();

/// Takes an operator's slots in turn; codegen/arguments.py lists those of each kind of argument.
/// The views last as long as the call.
class Call {
 public:
  Call(std::string_view operation, const nb::tuple& slots, std::size_t count);

  /// None is the default value.
  template <class T>
  T scalar() {
    const nb::handle slot = next();
    using Number = std::conditional_t<std::is_enum_v<T>, int, T>;
    return slot.is_none() ? T{} : static_cast<T>(nb::cast<Number>(slot));
  }
  DType dtype();
  Tensor tensor(std::string_view name, Use use);
  Tensor codes(std::string_view name, Use use);
  /// One slot is read, or else the next is written.
  Tensor given_or_new(std::string_view name, Use use);
  Operand operand(std::string_view name, Use use);
  /// One that is read, with its scales' format, zero points, a tensor scale and a layout.
  Operand extended_operand(std::string_view name, Use use);
  /// The same for an output, each of whose other tensors is either read or written.
  Operand extended_output(std::string_view name);
  std::optional<Window> window();
  Rotary rotary();
  Dropout dropout();
  std::vector<AttentionPart> parts();

  /// The tensors' device, and PyTorch's current stream.
  Context current_context() const;

  /// Runs there, without the GIL.
  template <class Args>
  void run(const Args& args) {
    Context context = current_context();
    // A plan repeats the validation, so an operation gets none until it has asked for workspace.
    // A tuned instance does not ask: without its workspace it is skipped. Nor does Hopper's
    // packed attention, which then runs unsplit.
    static bool may_need_workspace = std::is_same_v<Args, AttentionArgs>;
    if (!may_need_workspace && !may_be_tuned()) {
      try {
        return run_unlocked(args, context);
      } catch (const Error& error) {
        if (error.status() != Status::workspace_too_small) throw;
        may_need_workspace = true;
      }
    }
    const Plan found = plan(args, context);
    if (!found) throw Error(found.status, found.refusal);
    context.workspace = allocate(found.workspace_bytes);
    context.workspace_bytes = found.workspace_bytes;
    run_unlocked(args, context);
  }

 private:
  template <class Args>
  static void run_unlocked(const Args& args, const Context& context) {
    const nb::gil_scoped_release unlocked;
    quantkernels::run(args, context);
  }

  nb::handle next() { return PyTuple_GetItem(slots_.ptr(), taken_++); }
  Dims block();
  DType dtype_called(std::string_view name) const;
  Tensor view_of(std::string_view name, nb::handle tensor, Use use, Format format = {});
  const nb::dlpack::dltensor& borrow(std::string_view name, nb::handle tensor);
  void join_device(std::string_view name, nb::handle tensor, nb::dlpack::device device);
  void* allocate(std::size_t bytes);
  [[noreturn]] void fail(Status status, std::initializer_list<std::string_view> message) const;

  std::string_view operation_;
  const nb::tuple& slots_;
  std::size_t taken_ = 0;
  std::vector<nb::object> capsules_;
  nb::handle first_tensor_;
  nb::dlpack::device device_;
};

void define_layout_query(nb::module_& module);
void define_matrix_queries(nb::module_& module);
void define_tuning(nb::module_& module);
// These two are generated.
DType dtype_from(nb::dlpack::dtype dtype);
void define_operations(nb::module_& module);

/// Finds the functions of PyTorch that calls use.
void import_torch();
nb::object to_dlpack(nb::handle tensor);

}  // namespace quantkernels::python
