#include "reference/norm.hpp"

#include "quantkernels/formats.hpp"
#include "reference/excess_error.hpp"
#include "reference/philox.hpp"
#include "reference/trial.hpp"

namespace quantkernels::reference {
namespace {

/// `term` of each column, averaged with more precision than an fp64 kernel has.
template <class Term>
double average(std::size_t count, const Term& term) {
  long double sum = 0;
  for (std::size_t column = 0; column < count; ++column) sum += term(column);
  return count == 0 ? 0 : static_cast<double>(sum / count);
}

double raised(double amax, double value) {
  return std::isnan(amax) ? amax : std::isnan(value) ? value : std::max(amax, std::abs(value));
}

struct Statistics {
  double mean;
  double rstd;
};

Statistics statistics_of(const NormCase& of, const Row& z) {
  const bool is_rms = of.kind == NormKind::rms;
  const double mean = is_rms ? 0 : average(z.size(), [&](std::size_t at) { return z[at]; });
  const double variance =
      average(z.size(), [&](std::size_t at) { return (z[at] - mean) * (z[at] - mean); });
  return {mean, 1 / std::sqrt(variance + of.eps.value_or(is_rms ? 1e-6 : 1e-5))};
}

/// The errors of some adjacent rows, and their share of what is reduced over all rows.
class Part {
 public:
  Part(const NormCase& of, const NamedTensors& inputs, const NamedTensors& outputs)
      : of_(of), inputs_(inputs), outputs_(outputs), width_(of.width()) {
    if (!of.is_zero_centered || !inputs.contains("weight")) return;
    for (double& weight : weight_) weight += 1;
  }

  void add_forward(std::int64_t row) {
    Row z = input("input", row);
    const Row residual = input("residual", row);
    for (std::size_t at = 0; at < width_; ++at) z[at] += input_bias_[at];
    if (!of_.is_dropout_after) drop(z, row);
    for (std::size_t at = 0; at < width_; ++at) z[at] += residual[at];
    const auto [mean, rstd] = statistics_of(of_, z);
    note_offset(mean, rstd);
    Row y(width_);
    for (std::size_t at = 0; at < width_; ++at)
      y[at] = (z[at] - mean) * rstd * weight_[at] + bias_[at];
    if (of_.is_dropout_after) drop(y, row);
    for (std::size_t at = 0; at < width_; ++at) y[at] *= smoothing_[at];
    if (of_.hadamard != 0) y = hadamard_rotated(y, of_.hadamard);
    for (const double value : y) amax = raised(amax, value);

    measure("sum", row, z, Row(width_, 1));
    measure("mean", row, {mean}, {1 / rstd});
    measure("rstd", row, {rstd});
    if (of_.format == DType::none) return measure("output", row, y);
    measure_quantized(row, y);
  }

  void add_backward(std::int64_t row) {
    const double mean = of_.kind == NormKind::rms ? 0 : inputs_.at("mean").get(row);
    const double rstd = inputs_.at("rstd").get(row);
    Row unit = input("input", row);
    Row dy = input("grad_output", row);
    if (of_.is_dropout_after) drop(dy, row);
    Row g(width_);
    for (std::size_t at = 0; at < width_; ++at) {
      unit[at] = (unit[at] - mean) * rstd;
      dy[at] *= smoothing_[at];
      g[at] = dy[at] * weight_[at];
    }
    const double shift =
        of_.kind == NormKind::rms ? 0 : average(width_, [&](std::size_t at) { return g[at]; });
    const double slope = average(width_, [&](std::size_t at) { return g[at] * unit[at]; });
    Row dz = input("grad_sum", row);
    Row terms(width_);
    for (std::size_t at = 0; at < width_; ++at) {
      dz[at] += rstd * (g[at] - shift - unit[at] * slope);
      terms[at] = rstd * g[at];
    }
    measure("grad_residual", row, dz, terms);
    if (!of_.is_dropout_after) drop(dz, row);
    measure("grad_input", row, dz, terms);
    for (std::size_t at = 0; at < width_; ++at) unit[at] *= dy[at];
    add_to_sum("grad_weight", unit, unit);
    add_to_sum("grad_bias", dy, dy);
    add_to_sum("grad_input_bias", dz, terms);
  }

  /// Takes over another part's share of the reductions.
  void absorb(const Part& other) {
    amax = raised(amax, other.amax);
    offset_ = std::max(offset_, other.offset_);
    for (const auto& [name, sum] : other.sums_) add_to_sum(name, sum.total, sum.terms);
  }

  void measure_reductions() {
    measure("amax", 0, {amax}, {1});
    for (const char* name : {"grad_weight", "grad_bias", "grad_input_bias"}) {
      add_to_sum(name, Row(width_), Row(width_));
      measure(name, 0, sums_[name].total, sums_[name].terms);
    }
  }

  /// Keeps in `worst` whatever is nearest to its bound, or furthest past it.
  void report(const std::string& place, Accuracy& worst) const {
    for (const auto& [name, error] : errors_) {
      const bool is_fp64 = of_.type == DType::fp64 && outputs_.at(name).dtype() == DType::fp64;
      const double bound = is_fp64 ? 1e-13 : 1e-5 + 1e-6 * offset_;
      if (worst.bound > 0 && error.relative() / bound <= worst.error / worst.bound) continue;
      worst.error = error.relative();
      worst.bound = bound;
      worst.where = name + place;
    }
  }

  double amax = 0;

 private:
  struct ColumnSum {
    Row total;
    Row terms;
  };

  Row input(const char* name, std::int64_t row, double absent = 0) const {
    Row values(width_, absent);
    if (inputs_.contains(name)) inputs_.at(name).read(row * of_.width(), values);
    return values;
  }

  void drop(Row& values, std::int64_t row) const {
    if (of_.dropout == 0 && of_.mask != MaskSource::given) return;
    const Row mask =
        of_.mask == MaskSource::given
            ? input("mask", row)
            : seeded_mask(of_.dropout_seed(), of_.dropout_offset(), of_.dropout, row, of_.width());
    for (std::size_t at = 0; at < width_; ++at) {
      values[at] = mask[at] != 0 ? values[at] / (1 - of_.dropout) : 0;
    }
  }

  /// The bound grows with mean / spread.
  void note_offset(double mean, double rstd) {
    if (std::isfinite(mean * rstd)) offset_ = std::max(offset_, std::abs(mean * rstd));
  }

  void add_to_sum(const std::string& name, const Row& values, const Row& terms) {
    if (!outputs_.contains(name)) return;
    ColumnSum& sum = sums_.try_emplace(name, Row(width_), Row(width_)).first->second;
    for (std::size_t at = 0; at < width_; ++at) {
      sum.total[at] += values[at];
      sum.terms[at] = std::sqrt(sum.terms[at] * sum.terms[at] + terms[at] * terms[at]);
    }
  }

  void measure(const char* name, std::int64_t row, const Row& want, const Row& terms = {}) {
    if (!outputs_.contains(name)) return;
    const HostTensor& tensor = outputs_.at(name);
    Row got(want.size());
    tensor.read(row * std::ssize(want), got);
    ExcessError& error = errors_[name];
    for (std::size_t at = 0; at < want.size(); ++at) {
      error.add(got[at], want[at], half_step(tensor.dtype(), want[at]),
                terms.empty() ? 0 : terms[at]);
    }
  }

  void measure_scale(double got, std::span<const double> block) {
    double largest = 0;
    for (const double value : block) largest = raised(largest, value);
    const double limit = of_.max_value != 0 ? of_.max_value : largest_value(of_.format);
    const double want = largest == 0             ? 1
                        : std::isfinite(largest) ? std::max(largest / limit, 0x1p-126)
                                                 : std::nan("");
    ExcessError& error = errors_["scales"];
    if (!of_.pow2 || std::isnan(want)) return error.add(got, want, 0, 1 / limit);
    int exponent = 0;
    if (std::frexp(got, &exponent) != 0.5) error.fail();
    error.add(got, 1.5 * want, 0.5 * want);
  }

  /// The codes are judged at the scales that came with them.
  void measure_quantized(std::int64_t row, const Row& y) {
    const bool has_scales = of_.block.size() > 0;
    const std::int64_t block = has_scales ? of_.block[of_.block.size() - 1] : 0;
    const std::size_t step = block != 0 ? block : std::max<std::size_t>(width_, 1);
    const double highest = largest_value(of_.format);
    const double lowest = of_.format == DType::int8 ? -128 : -highest;
    Row codes(width_);
    outputs_.at("output").read(row * of_.width(), codes);
    ExcessError& error = errors_["output"];
    for (std::size_t first = 0; first < width_ || (first == 0 && block == 0); first += step) {
      const std::size_t count = std::min(step, width_ - first);
      const double scale = has_scales ? scale_at(row, first / step) : 1;
      if (has_scales && !of_.scales_given) measure_scale(scale, std::span(y).subspan(first, count));
      for (std::size_t at = first; at < first + count; ++at) {
        double code = std::clamp(y[at] / scale, lowest, highest);
        if (std::isnan(code) && of_.format == DType::int8) code = 0;
        const double unit = std::isnan(scale) ? 1 : scale;
        error.add(codes[at] * unit, code * unit, half_step(of_.format, code) * unit);
      }
    }
  }

  double scale_at(std::int64_t row, std::int64_t block) const {
    const HostTensor& scales = (of_.scales_given ? inputs_ : outputs_).at("scales");
    Dims position = of_.shape;
    position[position.size() - 1] = block;
    for (int axis = position.size() - 2; axis >= 0; row /= of_.shape[axis--]) {
      position[axis] = of_.block[axis] == 1 ? row % of_.shape[axis] : 0;
    }
    return scales.at(position);
  }

  const NormCase& of_;
  const NamedTensors& inputs_;
  const NamedTensors& outputs_;
  std::size_t width_;
  Row weight_ = input("weight", 0, 1);
  Row bias_ = input("bias", 0);
  Row input_bias_ = input("input_bias", 0);
  Row smoothing_ = input("smoothing", 0, 1);

  double offset_ = 0;
  std::map<std::string, ExcessError> errors_;
  std::map<std::string, ColumnSum> sums_;
};

}  // namespace

void set_statistics(const NormCase& of, NamedTensors& inputs) {
#pragma omp parallel for if (of.shape.product() > 1 << 16)
  for (std::int64_t row = 0; row < of.rows(); ++row) {
    Row z(of.width());
    inputs.at("input").read(row * of.width(), z);
    const auto [mean, rstd] = statistics_of(of, z);
    if (of.kind == NormKind::layer) inputs.at("mean").set(row, mean);
    inputs.at("rstd").set(row, rstd);
  }
}

Accuracy compare_norm(const NormCase& of, const NamedTensors& inputs, const NamedTensors& outputs) {
  Accuracy worst;
  for (const auto& [name, tensor] : outputs) worst.outputs += tensor.size();
  Part whole(of, inputs, outputs);
  const std::int64_t rows = of.rows();
#pragma omp parallel for if (of.shape.product() > 1 << 16)
  for (std::int64_t first = 0; first < rows; first += rows_per_measure) {
    Part part(of, inputs, outputs);
    for (std::int64_t row = first; row < std::min(first + rows_per_measure, rows); ++row) {
      of.is_backward ? part.add_backward(row) : part.add_forward(row);
    }
#pragma omp critical
    {
      part.report(", from row " + std::to_string(first), worst);
      whole.absorb(part);
    }
  }
  whole.measure_reductions();
  whole.report("", worst);
  return worst;
}

}  // namespace quantkernels::reference
