#include "reference/accuracy.hpp"

#include <cmath>
#include <sstream>

namespace quantkernels::reference {

double output_rounding_bound(DType dtype) {
  switch (dtype) {
    case DType::bf16: return 3e-3;
    case DType::fp16: return 4e-4;
    default: return 0;
  }
}

std::string Accuracy::describe() const {
  std::ostringstream text;
  text << "relative error " << error << " against a bound of " << bound;
  if (!where.empty()) text << " at " << where;
  if (!fault.empty()) text << "; " << fault;
  return text.str();
}

void ErrorMeasure::begin_part(const std::string& name) {
  part_ = name;
  if (measures_.empty() || measures_.back().outputs >= outputs_per_measure) {
    measures_.push_back({.where = name});
  }
}

void ErrorMeasure::add(double got, double want) {
  if (!std::isfinite(got) || !std::isfinite(want)) {
    require_exactly(got, want);
    return;
  }
  Sums& sums = measures_.back();
  sums.squared_error += (got - want) * (got - want);
  sums.squared_size += want * want;
  ++sums.outputs;
}

void ErrorMeasure::require_exactly(double got, double want) {
  if (std::isnan(want) ? !std::isnan(got) : got != want) report("an output", got, want);
}

void ErrorMeasure::report(const std::string& what, double got, double want) {
  if (!fault_.empty()) return;
  std::ostringstream text;
  text << what << " in " << part_ << " is " << got << " instead of " << want;
  fault_ = text.str();
}

Accuracy ErrorMeasure::result(double bound) const {
  std::vector<Sums> measures = measures_;
  if (measures.size() > 1 && measures.back().outputs < outputs_per_measure) {
    const Sums rest = measures.back();
    measures.pop_back();
    measures.back().squared_error += rest.squared_error;
    measures.back().squared_size += rest.squared_size;
    measures.back().outputs += rest.outputs;
  }
  Accuracy accuracy{.bound = bound, .fault = fault_};
  for (const Sums& sums : measures) {
    accuracy.outputs += sums.outputs;
    const double error =
        sums.squared_error == 0 ? 0 : std::sqrt(sums.squared_error / sums.squared_size);
    if (error > accuracy.error) {
      accuracy.error = error;
      accuracy.where = sums.where;
    }
  }
  return accuracy;
}

}  // namespace quantkernels::reference
