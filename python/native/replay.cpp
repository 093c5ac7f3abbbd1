#include "replay.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>
#include <optional>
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

std::uintptr_t address_of(const dltensor& layout) {
  return reinterpret_cast<std::uintptr_t>(layout.data) + layout.byte_offset;
}

/// Whether `next` has more rows like those of `first`, and begins where a dense `first` ends.
bool continues(const dltensor& first, const dltensor& next) {
  const auto sizes = axes_of(first, first.shape);
  if (sizes.empty() || next.ndim != first.ndim || next.dtype != first.dtype) return false;
  const auto bytes = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{first.dtype.bits / 8},
                                     std::multiplies());
  return address_of(first) + bytes == address_of(next) &&
         std::ranges::equal(sizes.subspan(1), axes_of(next, next.shape).subspan(1));
}

/// The tensors that a replay's views lie in.
class Bases {
 public:
  /// Absent unless each is None, or plain memory of one of the `classes`. The usual path then
  /// handles or refuses them.
  static std::optional<Bases> of(const nb::list& tensors, const nb::tuple& classes) {
    Bases bases;
    bases.lent_.reserve(tensors.size() + 4);
    try {
      for (const nb::handle tensor : tensors) {
        if (!tensor.is_none() && !is_plain(tensor, classes)) return std::nullopt;
        bases.add(tensor);
      }
    } catch (const nb::python_error&) {
      return std::nullopt;
    }
    return bases;
  }

  void add(nb::handle tensor) {
    nb::object capsule = tensor.is_none() ? nb::object() : to_dlpack(tensor);
    const dltensor* layout = capsule ? &layout_in(capsule) : nullptr;
    lent_.push_back({nb::borrow(tensor), std::move(capsule), layout});
  }

  /// All that decides a call's launches, which is the layouts, and which tensors continue others.
  nb::bytes signature() const {
    constexpr std::uintptr_t widest_element = 8;
    std::vector<std::int64_t> words;
    words.reserve(16 * lent_.size());
    for (const Lent& lent : lent_) {
      if (lent.layout == nullptr) {
        words.push_back(-1);
        continue;
      }
      const dltensor& layout = *lent.layout;
      const std::uintptr_t address = address_of(layout);
      const auto continued = std::ranges::find_if(lent_, [&](const Lent& other) {
        return other.layout != nullptr && continues(*other.layout, layout);
      });
      words.insert(words.end(),
                   {layout.ndim, layout.dtype.code, layout.dtype.bits, layout.dtype.lanes,
                    layout.device.device_type, layout.device.device_id, continued - lent_.begin(),
                    address == 0 ? -1 : static_cast<std::int64_t>(address % widest_element)});
      std::ranges::copy(axes_of(layout, layout.shape), std::back_inserter(words));
      std::ranges::copy(axes_of(layout, layout.strides), std::back_inserter(words));
    }
    return nb::bytes(words.data(), words.size() * sizeof(std::int64_t));
  }

  void place(View& view) const {
    const Lent& base = lent_.at(view.base_index());
    view.move_to(base.tensor, *base.layout);
  }

 private:
  struct Lent {
    nb::object tensor;
    nb::object capsule;
    const dltensor* layout;  ///< Null for None
  };

  static bool is_plain(nb::handle tensor, const nb::tuple& classes) {
    for (const nb::handle each : classes) {
      if (tensor.type().is(each)) return tensor.attr("is_neg")().is(Py_False);
    }
    return false;
  }

  std::vector<Lent> lent_;
};

class Replay {
 public:
  /// A `run_<operation>`, the operation's name, and its slots.
  using Launch = std::tuple<nb::object, nb::object, nb::tuple>;

  explicit Replay(const std::vector<Launch>& launches) {
    for (const Launch& launch : launches) {
      Step& step = steps_.emplace_back(launch);
      for (const nb::handle slot : std::get<nb::tuple>(launch)) {
        if (nb::isinstance<View>(slot)) step.views.push_back(nb::inst_ptr<View>(slot));
      }
    }
  }

  /// `bases` have the recorded signature, and `written` join them.
  void run(Bases& bases, const nb::list& written) const {
    for (const nb::handle tensor : written) bases.add(tensor);
    for (const Step& step : steps_) {
      // Another thread can move the views only once the launch has read them, and frees the GIL.
      for (View* view : step.views) bases.place(*view);
      const auto& [function, name, slots] = step.launch;
      function(name, slots);
    }
  }

 private:
  struct Step {
    explicit Step(Launch of) : launch(std::move(of)) {}

    Launch launch;
    std::vector<View*> views;
  };

  std::vector<Step> steps_;
};

}  // namespace

View::View(nb::handle like, std::size_t base_index, std::size_t offset)
    : base_index_(base_index), offset_(offset) {
  const nb::object capsule = to_dlpack(like);
  layout_ = layout_in(capsule);
  std::ranges::copy(axes_of(layout_, layout_.shape), std::back_inserter(shape_));
  std::ranges::copy(axes_of(layout_, layout_.strides), std::back_inserter(strides_));
  layout_.shape = shape_.data();
  layout_.strides = strides_.empty() ? nullptr : strides_.data();
}

void View::move_to(nb::handle base, const dltensor& layout) {
  base_ = base;
  layout_.data = layout.data;
  layout_.byte_offset = layout.byte_offset + offset_;
}

const dltensor& layout_in(nb::handle capsule) {
  const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
  if (managed == nullptr) throw nb::python_error();
  return *static_cast<const dltensor*>(managed);
}

void define_replay(nb::module_& module) {
  nb::class_<View>(module, "View").def(nb::init<nb::handle, std::size_t, std::size_t>());
  nb::class_<Bases>(module, "Bases")
      .def_static("of", &Bases::of)
      .def("signature", &Bases::signature);
  nb::class_<Replay>(module, "Replay")
      .def(nb::init<const std::vector<Replay::Launch>&>())
      .def("run", &Replay::run);
}

}  // namespace quantkernels::python
