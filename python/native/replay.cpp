#include "replay.hpp"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>
#include <span>
#include <tuple>
#include <utility>

#include "call.hpp"

namespace quantkernels::python {
namespace {

using nb::dlpack::dltensor;

/// PyTorch leaves out the strides only of a tensor that has no axes.
std::span<const std::int64_t> axes_of(const dltensor& layout, const std::int64_t* values) {
  return {values, values == nullptr ? 0 : static_cast<std::size_t>(layout.ndim)};
}

class Replay {
 public:
  /// A `run_<operation>`, the operation's name, and its slots.
  using Launch = std::tuple<nb::object, nb::object, nb::tuple>;

  /// `given` has a View of each tensor that the launches may read, or None.
  Replay(nb::tuple given, const std::vector<Launch>& launches) : given_(std::move(given)) {
    for (const Launch& launch : launches) {
      Step& step = steps_.emplace_back(launch);
      for (const nb::handle slot : std::get<nb::tuple>(launch)) {
        if (nb::isinstance<View>(slot)) step.views.push_back(nb::inst_ptr<View>(slot));
      }
    }
  }

  /// The views' bases are `given`, then `written`. If one is unlike those that were recorded, it
  /// does nothing and returns false.
  bool run(const nb::tuple& given, const nb::list& written) const {
    if (given.size() != given_.size()) return false;
    std::vector<Base> bases;
    bases.reserve(given.size() + written.size());
    for (const nb::handle tensor : given) {
      const nb::object recorded = given_[bases.size()];
      if (tensor.is_none() != recorded.is_none()) return false;
      const Base& base = bases.emplace_back(tensor, tensor.is_none() ? nb::object() : lend(tensor));
      if (tensor.is_none()) continue;
      if (!base.capsule || !nb::cast<const View&>(recorded).is_like(tensor, base.layout())) {
        return false;
      }
    }
    for (const nb::handle tensor : written) bases.emplace_back(tensor, to_dlpack(tensor));

    for (const Step& step : steps_) {
      // Another thread can move the views only once the launch has read them, and frees the GIL.
      for (View* view : step.views) {
        const Base& base = bases.at(view->base_index());
        view->move_to(base.tensor, base.layout());
      }
      const auto& [function, name, slots] = step.launch;
      function(name, slots);
    }
    return true;
  }

 private:
  struct Step {
    explicit Step(Launch of) : launch(std::move(of)) {}

    Launch launch;
    std::vector<View*> views;
  };

  struct Base {
    Base(nb::handle of, nb::object lent) : tensor(of), capsule(std::move(lent)) {}
    const dltensor& layout() const { return layout_in(capsule); }

    nb::handle tensor;
    nb::object capsule;
  };

  /// Null for a tensor that is not plain memory, which the usual path then handles or refuses.
  static nb::object lend(nb::handle tensor) {
    try {
      return tensor.attr("is_neg")().is(Py_True) ? nb::object() : to_dlpack(tensor);
    } catch (const nb::python_error&) {
      return {};
    }
  }

  nb::tuple given_;
  std::vector<Step> steps_;
};

}  // namespace

View::View(nb::handle like, std::size_t base_index)
    : base_index_(base_index), class_(nb::borrow(like.type())) {
  const nb::object capsule = to_dlpack(like);
  layout_ = layout_in(capsule);
  std::ranges::copy(axes_of(layout_, layout_.shape), std::back_inserter(shape_));
  std::ranges::copy(axes_of(layout_, layout_.strides), std::back_inserter(strides_));
  layout_.shape = shape_.data();
  layout_.strides = strides_.empty() ? nullptr : strides_.data();
}

bool View::is_like(nb::handle tensor, const dltensor& layout) const {
  const auto address = reinterpret_cast<std::uintptr_t>(layout.data) + layout.byte_offset;
  return tensor.type().is(class_) && layout.dtype == layout_.dtype &&
         layout.device.device_type == layout_.device.device_type &&
         layout.device.device_id == layout_.device.device_id &&
         (layout.data == nullptr) == (layout_.data == nullptr) &&
         address * 8 % layout.dtype.bits == 0 &&
         std::ranges::equal(axes_of(layout, layout.shape), shape_) &&
         std::ranges::equal(axes_of(layout, layout.strides), strides_);
}

void View::move_to(nb::handle base, const dltensor& layout) {
  base_ = base;
  layout_.data = layout.data;
  layout_.byte_offset = layout.byte_offset;
}

const dltensor& layout_in(nb::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (managed == nullptr) throw nb::python_error();
  return *static_cast<const dltensor*>(managed);
}

void define_replay(nb::module_& module) {
  nb::class_<View>(module, "View").def(nb::init<nb::handle, std::size_t>());
  nb::class_<Replay>(module, "Replay")
      .def(nb::init<nb::tuple, const std::vector<Replay::Launch>&>())
      .def("run", &Replay::run);
}

}  // namespace quantkernels::python
