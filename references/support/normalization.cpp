#include "references/support/normalization.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace simmer::normalization {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kFarFromZero, kHeavyEnd, kNan };

struct Spread {
  double mean = 0;
  double deviation = 1;
};

Spread spread_of(at::ScalarType dtype, int probe) {
  if (probe != kFarFromZero) {
    return {};
  }
  return dtype == at::kFloat ? Spread{1000, 0.1} : Spread{dtype == at::kHalf ? 100.0 : 16.0, 0.5};
}

/// An infinity is no probe: whether it gives NaN or infinity depends on the order of summation.
void plant(const at::Tensor& tensor, c10::IntArrayRef dims, int probe) {
  at::Tensor last = tensor;
  for (const std::int64_t dim : dims) {
    last = last.narrow(dim, -1, 1);
  }
  if (probe == kHeavyEnd) {
    last.mul_(16);
  } else if (probe == kNan) {
    last.as_strided({}, {}).fill_(std::numeric_limits<double>::quiet_NaN());
  }
}

Truth sum_of(const at::Tensor& terms, c10::IntArrayRef dims) {
  return {terms.sum(dims, true), terms.norm(2, dims, true)};
}

Truth mean_of(const at::Tensor& terms, c10::IntArrayRef dims) {
  const Truth sum = sum_of(terms, dims);
  const std::int64_t count = terms.numel() / sum.value.numel();
  return {sum.value.div(count), sum.magnitude.div(count)};
}

/// How large a sum is as a term of another: its value, and the terms that it was rounded among.
at::Tensor size_of(const Truth& sum) { return sum.value.hypot(sum.magnitude); }

}  // namespace

bool is_dense(const TensorSpec& spec, at::ScalarType dtype, c10::IntArrayRef sizes) {
  return spec.dtype == dtype && sizes.equals(spec.sizes) && spec.is_contiguous();
}

bool is_absent_or_dense(const TensorSpec& spec, at::ScalarType dtype, c10::IntArrayRef sizes) {
  return !spec.defined() || is_dense(spec, dtype, sizes);
}

int pack_width(std::int64_t run, std::initializer_list<const TensorSpec*> tensors) {
  std::int64_t width = run & -run;
  for (const TensorSpec* tensor : tensors) {
    if (tensor->defined()) {
      width = std::min(width, tensor->alignment / tensor->element_size());
    }
  }
  return static_cast<int>(width);
}

Work work_of(const TensorSpec& x, std::int64_t mask) {
  const auto elements = static_cast<double>(x.numel());
  const int passes = (mask & kOfInput) != 0 ? 3 : 2;
  return {8 * elements, elements * static_cast<double>(passes * x.element_size())};
}

float scaled_log(std::int64_t extent, float typical) {
  return (std::log2(static_cast<float>(extent)) - typical) / 4;
}

std::vector<Probe> probes() {
  return {{"normal data"}, {"data far from zero"}, {"a heavy last element"}, {"a NaN"}};
}

void fill_input(const at::Tensor& x, c10::IntArrayRef dims, int probe, at::Generator& random) {
  const auto [mean, deviation] = spread_of(x.scalar_type(), probe);
  x.normal_(mean, deviation, random);
  plant(x, dims, probe);
}

void fill_backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& mean,
                   const at::Tensor& rstd, c10::IntArrayRef dims, int probe,
                   at::Generator& random) {
  const Spread spread = mean.defined() ? spread_of(x.scalar_type(), probe) : Spread();
  x.normal_(spread.mean, spread.deviation, random);
  if (mean.defined()) {
    mean.normal_(spread.mean, spread.deviation / 8, random);
  }
  rstd.uniform_(0.75 / spread.deviation, 1.25 / spread.deviation, random);
  grad.normal_(0, 1, random);
  plant(grad, dims, probe);
}

void fill_parameter(const at::Tensor& parameter, at::Generator& random) {
  if (parameter.defined()) {
    parameter.normal_(0.5, 1, random);
  }
}

Normalized forward(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                   c10::IntArrayRef dims, double eps, bool centred) {
  const Truth mean = centred ? mean_of(x, dims) : Truth{x.new_zeros({}), x.new_zeros({})};
  const at::Tensor deviation = x.sub(mean.value);
  const at::Tensor variance = deviation.square().mean(dims, true);
  const at::Tensor rstd = variance.add(eps).rsqrt_();
  const at::Tensor scale = weight.defined() ? rstd.mul(weight) : rstd;
  Truth output{deviation.mul(scale), deviation.hypot(size_of(mean)).mul_(scale).abs_()};
  if (bias.defined()) {
    output.value.add_(bias);
    output.magnitude.hypot_(bias);
  }
  return {output, mean, {variance, variance}, {rstd, rstd}};
}

Gradients backward(const at::Tensor& grad, const at::Tensor& x, const at::Tensor& mean,
                   const at::Tensor& rstd, const at::Tensor& weight, c10::IntArrayRef dims,
                   c10::IntArrayRef parameter_dims) {
  // In place where it can be: sums over all rows need all of the data in fp64.
  const at::Tensor normal = mean.defined() ? x.sub(mean).mul_(rstd) : x.mul(rstd);
  const Truth of_weight = sum_of(grad.mul(normal), parameter_dims);
  const at::Tensor weighted = weight.defined() ? grad.mul(weight) : grad.clone();
  const Truth slope = mean_of(weighted.mul(normal), dims);
  const at::Tensor magnitude = normal.mul(size_of(slope)).hypot_(weighted);
  if (mean.defined()) {
    const Truth offset = mean_of(weighted, dims);
    weighted.sub_(offset.value);
    magnitude.hypot_(size_of(offset));
  }
  return {{weighted.sub_(normal.mul_(slope.value)).mul_(rstd), magnitude.mul_(rstd)},
          of_weight,
          sum_of(grad, parameter_dims)};
}

Truth reshaped(const Truth& truth, c10::IntArrayRef sizes) {
  return {truth.value.reshape(sizes), truth.magnitude.reshape(sizes)};
}

}  // namespace simmer::normalization
