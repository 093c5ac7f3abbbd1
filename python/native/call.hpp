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
#include <vector>

#include "quantkernels/quantkernels.hpp"

namespace quantkernels::python {

namespace nb = nanobind;

/// A torch.Tensor, or nothing where the argument is optional.
using TorchTensor = std::optional<nb::handle>;

/// A type's name. With it, a tensor's bytes are that 8-bit type's codes.
using Format = std::optional<std::string_view>;

/// Values, scales, block and format.
using TorchOperand = std::tuple<TorchTensor, TorchTensor, std::optional<nb::list>, Format>;

enum class Use : std::uint8_t {
  read,       ///< Copied if its address is not a multiple of its element's size.
  read_rows,  ///< Also copied if its last stride is not 1.
  write,      ///< Never copied.
};

/// Whether a tuning file may be in use. Needs the GIL.
bool may_be_tuned();

class Call {
 public:
  explicit Call(std::string_view operation);

  /// The view lasts as long as the call.
  Tensor tensor(std::string_view name, TorchTensor tensor, Use use, Format format = {});
  Operand operand(std::string_view name, const TorchOperand& operand, Use use);

  DType dtype(std::string_view name) const;

  /// The choice whose `to_string` is `word`, or the enumeration's default without one.
  template <class Enum>
  Enum choice(std::string_view name, std::optional<std::string_view> word,
              std::initializer_list<Enum> choices) const {
    if (!word) return Enum{};
    std::string words;
    for (const Enum choice : choices) {
      if (to_string(choice) == *word) return choice;
      words.append(words.empty() ? "" : ", ").append(to_string(choice));
    }
    fail(Status::invalid, {name, " is '", *word, "'; use one of ", words});
  }

  /// Runs on the tensors' device and PyTorch's current stream, without the GIL.
  template <class Args>
  void run(const Args& args) {
    Context context = current_context();
    // A plan repeats the validation, so an operation gets none until it has asked for workspace.
    // A tuned instance does not ask: without its workspace it is passed over.
    static bool may_need_workspace = false;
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

  const nb::dlpack::dltensor& borrow(std::string_view name, nb::handle tensor);
  void join_device(std::string_view name, nb::handle tensor, nb::dlpack::device device);
  Context current_context() const;
  void* allocate(std::size_t bytes);
  [[noreturn]] void fail(Status status, std::initializer_list<std::string_view> message) const;

  std::string_view operation_;
  std::vector<nb::object> capsules_;
  nb::handle first_tensor_;
  nb::dlpack::device device_;
};

/// A file defines one of these to add its functions to the module.
class Binding {
 public:
  using Define = void (*)(nb::module_&);

  explicit Binding(Define define) noexcept : define_(define), next_(first) { first = this; }

  static void define_all(nb::module_& module) {
    for (const Binding* binding = first; binding != nullptr; binding = binding->next_) {
      binding->define_(module);
    }
  }

 private:
  static inline const Binding* first = nullptr;
  Define define_;
  const Binding* next_;
};

/// Finds the functions of PyTorch that calls use.
void import_torch();

}  // namespace quantkernels::python
