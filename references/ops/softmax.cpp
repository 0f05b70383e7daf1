#include "references/ops/softmax.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_log_softmax.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/_softmax_backward_data.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "references/core/registry.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

enum ProbeKind : std::uint8_t { kNormal, kHeavyEnds, kNonFinite };

class SoftmaxOp final : public Op {
 public:
  SoftmaxOp(std::string name, bool is_log, bool is_backward)
      : Op(std::move(name), {"half_to_float"}), is_log_(is_log), is_backward_(is_backward) {}

  std::string family() const override { return "softmax"; }

  bool accepts(const Case& c) const override {
    if (std::ssize(c.inputs) != (is_backward_ ? 2 : 1) || !c.destinations.empty()) {
      return false;
    }
    const TensorSpec& first = c.inputs[0];
    const auto is_like_first = [&](const TensorSpec& spec) {
      return spec.dtype == first.dtype && spec.sizes == first.sizes && spec.is_contiguous();
    };
    return rows::is_training_dtype(first.dtype) && first.dim() > 0 &&
           first.sizes.back() <= rows::kMostColumns &&
           std::ranges::all_of(c.inputs, is_like_first) &&
           (c.attributes[0] == 0 ||
            (c.device.is_cuda() && first.dtype == (is_backward_ ? at::kFloat : at::kHalf)));
  }

  std::string class_of(const Case& c) const override {
    const Softmax problem(c);
    return rows::class_of(c.inputs[0], problem.columns) +
           (rows::is_like_new(c.inputs.back()) ? " to " : " view to ") +
           std::string(dtype_name(problem.result.dtype));
  }

  Work work(const Case& c) const override {
    const Softmax problem(c);
    const auto elements = static_cast<double>(problem.result.numel());
    const std::int64_t bytes =
        (std::ssize(c.inputs) * c.inputs[0].element_size()) + problem.result.element_size();
    return {8 * elements, elements * static_cast<double>(bytes)};
  }

  Features features(const Case& c) const override {
    const Softmax problem(c);
    return rows::features(problem.rows, problem.columns);
  }

  Outputs stock(const Call& call) const override {
    const at::Tensor& first = *call.inputs[0];
    const bool half_to_float = call.attributes[0] != 0;
    if (!is_backward_) {
      return {(is_log_ ? at::_log_softmax : at::_softmax)(first, -1, half_to_float)};
    }
    return {(is_log_ ? at::_log_softmax_backward_data : at::_softmax_backward_data)(
        first, *call.inputs[1], -1, half_to_float ? at::kHalf : first.scalar_type())};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    return {{"normal data"}, {"heavy ends"}, {"NaN, infinity and masked rows"}};
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const std::int64_t columns = Softmax(c).columns;
    const at::Tensor logits = operands.inputs.back().view({-1, columns});
    const at::Tensor first = operands.inputs.front().view({-1, columns});
    const auto every = [](const at::Tensor& tensor, std::int64_t step, std::int64_t row) {
      return tensor.slice(0, row, std::nullopt, step);
    };
    // The offset would overflow a sum of exponentials that were not shifted by the maximum.
    logits.normal_(probe == kHeavyEnds ? 100 : 0, 2, random);
    if (probe == kHeavyEnds) {
      every(logits, 3, 0).select(1, -1).add_(16);
      every(logits, 3, 1).select(1, 0).add_(16);
      every(logits, 3, 2).slice(1, -24).add_(12);
    }
    if (probe == kNonFinite) {
      every(logits, 8, 0).slice(1, 0, columns / 2).fill_(-kInfinity);
      every(logits, 8, 1).fill_(-kInfinity);
      const double lowest = rows::lowest_of(logits.scalar_type());
      every(logits, 8, 4).slice(1, 0, columns / 2).fill_(lowest);
      every(logits, 8, 5).fill_(lowest);
    }
    if (is_backward_) {
      logits.copy_(is_log_ ? logits.log_softmax(1) : logits.softmax(1));
      first.normal_(0, 1, random);
    }
    if (is_backward_ && probe == kHeavyEnds) {
      first.select(1, 0).add_(64);
      first.select(1, -1).add_(256);
    }
    if (probe == kNonFinite) {
      every(first, 8, 2).select(1, 0).fill_(std::numeric_limits<double>::quiet_NaN());
      every(first, 8, 3).select(1, -1).fill_(kInfinity);
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    std::vector<Axis> axes;
    for (int dim = 0; dim + 1 < c.inputs[0].dim(); ++dim) {
      axes.push_back({c.inputs[0].sizes[dim], std::vector(c.inputs.size(), dim), {dim}});
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    if (!is_backward_) {
      // The rounding of a row's sum is relative in its quotients and absolute in its logarithm.
      const at::Tensor& logits = operands.inputs[0];
      const at::Tensor value = is_log_ ? logits.log_softmax(-1) : logits.softmax(-1);
      return {{value, is_log_ ? value.new_ones({}) : value}};
    }
    const at::Tensor& cotangent = operands.inputs[0];
    const at::Tensor& result = operands.inputs[1];
    const at::Tensor probabilities = is_log_ ? result.exp() : result;
    const at::Tensor terms = is_log_ ? cotangent : cotangent * probabilities;
    return {{terms - (probabilities * terms.sum(-1, true)),
             terms.hypot(probabilities * terms.square().sum(-1, true).sqrt())}};
  }

 private:
  bool is_log_;
  bool is_backward_;
};

}  // namespace

Softmax::Softmax(const Case& c)
    : is_log(c.op == &log_softmax_op() || c.op == &log_softmax_backward_op()),
      is_backward(c.inputs.size() == 2),
      columns(c.inputs[0].sizes.back()),
      rows(c.inputs[0].numel() / columns),
      result(TensorSpec::contiguous(c.inputs[0].dtype, c.inputs[0].sizes)) {
  if (c.attributes[0] != 0) {
    result.dtype = is_backward ? at::kHalf : at::kFloat;
  }
}

const Op& softmax_op() {
  static const auto* const op = new SoftmaxOp("softmax", false, false);
  return *op;
}

const Op& log_softmax_op() {
  static const auto* const op = new SoftmaxOp("log_softmax", true, false);
  return *op;
}

const Op& softmax_backward_op() {
  static const auto* const op = new SoftmaxOp("softmax_backward", false, true);
  return *op;
}

const Op& log_softmax_backward_op() {
  static const auto* const op = new SoftmaxOp("log_softmax_backward", true, true);
  return *op;
}

std::vector<const Op*> softmax_ops() {
  return {&softmax_op(), &log_softmax_op(), &softmax_backward_op(), &log_softmax_backward_op()};
}

const bool kHasSoftmax = [] {
  for (const Op* op : softmax_ops()) {
    Registry::built_in().add(*op);
  }
  return true;
}();

}  // namespace simmer
