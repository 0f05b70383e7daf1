// Layer norm of fp32 data on the calling thread, computed in fp64.

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/common/embedded.h"
#include "kernels/common/optional_tensors.h"
#include "references/core/registry.h"
#include "references/ops/layer_norm.h"
#include "references/support/normalization.h"

namespace simmer::kernels::layer_norm {
namespace {

using namespace normalization;

double parameter(const float* vector, std::int64_t column, double absent) {
  return vector != nullptr ? vector[column] : absent;
}

template <typename Term>
double mean_of(std::int64_t count, const Term& term) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    sum += term(i);
  }
  return sum / static_cast<double>(count);
}

class SerialPlan final : public Plan {
 public:
  explicit SerialPlan(LayerNorm norm) : norm_(std::move(norm)) {}

  Outputs run(const Call& call, Memory& memory) const override {
    return norm_.backward ? backward(call, memory) : forward(call, memory);
  }

 private:
  Outputs forward(const Call& call, Memory& memory) const {
    Outputs outputs;
    auto* const out = add_output<float>(outputs, memory, norm_.x);
    auto* const means = add_output<float>(outputs, memory, norm_.statistic);
    auto* const rstds = add_output<float>(outputs, memory, norm_.statistic);
    const auto in = [&](int input) { return address_of<float>(*call.inputs[input]); };
    const float* const weight = in(LayerNorm::kWeight);
    const float* const bias = in(LayerNorm::kBias);
    const std::int64_t columns = norm_.columns;

    for (std::int64_t row = 0; row < norm_.rows; ++row) {
      const float* const x = in(LayerNorm::kX) + (row * columns);
      const double mean = mean_of(columns, [&](auto i) { return x[i]; });
      const double variance =
          mean_of(columns, [&](auto i) { return (x[i] - mean) * (x[i] - mean); });
      const double rstd = 1 / std::sqrt(variance + call.scalars[0]);
      means[row] = mean;
      rstds[row] = rstd;
      for (std::int64_t i = 0; i < columns; ++i) {
        out[(row * columns) + i] =
            ((x[i] - mean) * rstd * parameter(weight, i, 1)) + parameter(bias, i, 0);
      }
    }
    return outputs;
  }

  Outputs backward(const Call& call, Memory& memory) const {
    Outputs outputs;
    const auto gradient = [&](Gradient of, const TensorSpec& spec) {
      return add_output<float>(outputs, memory, spec, (norm_.mask & of) != 0);
    };
    float* const of_input = gradient(kOfInput, norm_.x);
    float* const of_weight = gradient(kOfWeight, norm_.parameter);
    float* const of_bias = gradient(kOfBias, norm_.parameter);
    const auto in = [&](int input) { return address_of<float>(*call.inputs[input]); };
    const float* const weight = in(LayerNorm::kWeight);
    const std::int64_t columns = norm_.columns;
    std::vector<double> weight_sums(columns);
    std::vector<double> bias_sums(columns);

    for (std::int64_t row = 0; row < norm_.rows; ++row) {
      const float* const x = in(LayerNorm::kX) + (row * columns);
      const float* const grad = in(LayerNorm::kGrad) + (row * columns);
      const double mean = in(LayerNorm::kMean)[row];
      const double rstd = in(LayerNorm::kRstd)[row];
      const auto normal = [&](std::int64_t i) { return (x[i] - mean) * rstd; };
      const auto weighted = [&](std::int64_t i) { return grad[i] * parameter(weight, i, 1); };
      const double offset = mean_of(columns, weighted);
      const double slope = mean_of(columns, [&](auto i) { return weighted(i) * normal(i); });
      for (std::int64_t i = 0; i < columns; ++i) {
        weight_sums[i] += grad[i] * normal(i);
        bias_sums[i] += grad[i];
        if (of_input != nullptr) {
          of_input[(row * columns) + i] = (weighted(i) - offset - (normal(i) * slope)) * rstd;
        }
      }
    }
    if (of_weight != nullptr) {
      std::ranges::copy(weight_sums, of_weight);
    }
    if (of_bias != nullptr) {
      std::ranges::copy(bias_sums, of_bias);
    }
    return outputs;
  }

  LayerNorm norm_;
};

class Serial final : public Implementation {
 public:
  Serial() : Implementation({.name = "serial", .device = c10::kCPU}) {}

  std::string fingerprint() const override { return source_hash(__FILE__); }

  bool supports(const Case& /*c*/) const override { return true; }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    return std::make_unique<SerialPlan>(LayerNorm(c));
  }
};

const Registered<Serial> kForward({"layer_norm"});
const Registered<Serial> kBackward({"layer_norm_backward"});

}  // namespace
}  // namespace simmer::kernels::layer_norm
