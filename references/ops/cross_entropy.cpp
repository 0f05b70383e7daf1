#include "references/ops/cross_entropy.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/where.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <algorithm>
#include <array>
#include <limits>

#include "references/core/aten.h"
#include "references/support/gradients.h"
#include "references/support/rows.h"

namespace simmer {
namespace {

enum LossProbe : std::uint8_t {
  kNormalLogits,
  kHeavyEnds,
  kNonFinite,
  kAllIgnored,
  kMasked,
  kGivenUp
};

/// In fp64, and ones if the case has no weights.
at::Tensor class_weights_of(const Operands& operands) {
  const at::Tensor& logits = operands.inputs[CrossEntropy::kLogits];
  const at::Tensor& weight = operands.inputs[CrossEntropy::kWeight];
  return weight.defined() ? weight.to(at::kDouble)
                          : logits.new_ones({logits.size(1)}, at::dtype(at::kDouble));
}

/// The weight of each row's label, and zero where it is ignored.
at::Tensor label_weights(const CrossEntropy& problem, const at::Tensor& labels,
                         const at::Tensor& class_weights) {
  const at::Tensor ignored = labels.eq(problem.ignore_index);
  return class_weights.gather(0, labels.masked_fill(ignored, 0)).masked_fill(ignored, 0);
}

/// `cotangent` is already divided by the total weight of a mean.
Truth gradient_of(const CrossEntropy& problem, const Operands& operands,
                  const at::Tensor& cotangent) {
  const at::Tensor& logits = operands.inputs[CrossEntropy::kLogits];
  const at::Tensor& labels = operands.inputs[CrossEntropy::kTarget];
  const double smoothing = operands.scalars[0];
  const at::Tensor weights = class_weights_of(operands);
  const at::Tensor ignored = labels.eq(problem.ignore_index);
  const at::Tensor on_label = label_weights(problem, labels, weights) * (1 - smoothing);
  const at::Tensor spread = weights * (smoothing / static_cast<double>(problem.columns()));
  const at::Tensor wanted =
      spread.expand_as(logits).scatter_add(1, labels.masked_fill(ignored, 0).unsqueeze(1),
                                           on_label.unsqueeze(1)) *
      at::where(ignored, 0, cotangent).unsqueeze(1);
  const at::Tensor predicted = logits.softmax(1) * wanted.sum(1, true);
  return {predicted - wanted, predicted.hypot(wanted)};
}

CrossEntropy::Saved saved_on(int probe) {
  if (probe == kHeavyEnds || probe == kMasked) {
    return CrossEntropy::Saved::kLogProbabilities;
  }
  return probe == kGivenUp ? CrossEntropy::Saved::kLogits : CrossEntropy::Saved::kCopy;
}

/// A function of the labels alone, so that the reference finds it again in any piece. Large, as
/// under a loss scaler, to keep the gradient of an fp16 mean clear of underflow.
at::Tensor cotangent_of(const CrossEntropy& problem, const at::Tensor& labels,
                        at::ScalarType dtype) {
  return problem.is_reduced() ? labels.new_full({}, 96, at::dtype(dtype))
                              : labels.remainder(5).to(dtype).sub_(1.5);
}

/// In fp64, a few rows at a time: all at once would take several times the memory of the logits.
at::Tensor row_losses(const CrossEntropy& problem, const Operands& operands) {
  constexpr std::int64_t kElementsAtOnce = 1 << 25;
  const at::Tensor& logits = operands.inputs[CrossEntropy::kLogits];
  const at::Tensor weights = class_weights_of(operands);
  const double smoothing = operands.scalars[0];
  const std::int64_t step = std::max<std::int64_t>(1, kElementsAtOnce / problem.columns());
  std::vector<at::Tensor> parts;
  for (std::int64_t row = 0; row < logits.size(0); row += step) {
    const at::Tensor labels = operands.inputs[CrossEntropy::kTarget].slice(0, row, row + step);
    const at::Tensor ignored = labels.eq(problem.ignore_index);
    const at::Tensor logs = logits.slice(0, row, row + step).log_softmax(1, at::kDouble);
    at::Tensor loss = logs.gather(1, labels.masked_fill(ignored, 0).unsqueeze(1)).squeeze(1) *
                      label_weights(problem, labels, weights) * (smoothing - 1);
    if (problem.is_smoothed) {
      loss -= logs.mul_(weights).mean(1) * smoothing;
    }
    parts.push_back(loss.masked_fill_(ignored, 0));
  }
  return at::cat(parts);
}

class CrossEntropyOp final : public Op {
 public:
  using Op::Op;

  bool accepts(const Case& c) const override {
    if (!is_functional(c)) {
      return false;
    }
    const TensorSpec& logits = c.inputs[CrossEntropy::kLogits];
    const TensorSpec& target = c.inputs[CrossEntropy::kTarget];
    const TensorSpec& weight = c.inputs[CrossEntropy::kWeight];
    const std::int64_t reduction = c.attributes[CrossEntropy::kReduction];
    const bool autocast = c.attributes[CrossEntropy::kAutocast] != 0;
    if (!is_training_dtype(logits.dtype) || logits.dim() != 2 || logits.strides[1] != 1 ||
        logits.may_overlap_itself() || logits.sizes[1] > rows::kMostColumns ||
        target.dtype != at::kLong || target.dim() != 1 || target.sizes[0] != logits.sizes[0] ||
        target.may_overlap_itself() || reduction < 0 || reduction >= at::Reduction::END ||
        (autocast && !c.device.is_cuda())) {
      return false;
    }
    // Stock then adds up the log-probabilities in fp16, and overflows where we would not.
    if (logits.dtype == at::kHalf && !autocast && c.attributes[CrossEntropy::kSmoothed] != 0) {
      return false;
    }
    return !weight.defined() ||
           (weight.dim() == 1 && weight.sizes[0] == logits.sizes[1] && weight.is_contiguous() &&
            (autocast ? is_training_dtype(weight.dtype) : weight.dtype == logits.dtype));
  }

  // Anomaly detection has every new autograd node call into Python.
  bool settings_hold(const Case& /*c*/) const override {
    return !torch::autograd::AnomalyMode::is_enabled();
  }

  std::string class_of(const Case& c) const override {
    const CrossEntropy problem(c);
    return rows::class_of(problem.logits, problem.columns()) + " to " +
           std::string(dtype_name(problem.loss.dtype)) + " " + std::to_string(problem.reduction) +
           (problem.weight.defined() ? " by " : "") +
           std::string(dtype_name(problem.weight.dtype)) +
           (problem.is_smoothed ? " smoothed" : "") + (problem.has_gradient ? " grad" : "");
  }

  Work work(const Case& c) const override {
    const CrossEntropy problem(c);
    const auto elements = static_cast<double>(problem.logits.numel());
    const double passes = problem.has_gradient ? 4 : 1;
    return {4 * passes * elements,
            passes * elements * static_cast<double>(problem.logits.element_size())};
  }

  Features features(const Case& c) const override {
    const CrossEntropy problem(c);
    return rows::features(problem.rows(), problem.columns());
  }

  Outputs stock(const Call& call) const override {
    // Autocast leaves the log-softmax in the logits' dtype and widens what follows to fp32.
    auto keys = c10::impl::tls_local_dispatch_key_set();
    if (call.attributes[CrossEntropy::kAutocast] != 0) {
      keys.excluded_ = keys.excluded_.remove(c10::DispatchKey::AutocastCUDA);
    }
    const c10::impl::ForceDispatchKeyGuard guard(keys);
    return {at::cross_entropy_loss(
        *call.inputs[CrossEntropy::kLogits], *call.inputs[CrossEntropy::kTarget],
        *call.inputs[CrossEntropy::kWeight], call.attributes[CrossEntropy::kReduction],
        call.attributes[CrossEntropy::kIgnore], call.scalars[0])};
  }

  Outputs exercise(const Call& call, Run run) const override {
    if (call.attributes[CrossEntropy::kGrad] == 0) {
      return run(call);
    }
    const c10::AutoGradMode with_graph(true);
    const at::Tensor leaf = call.inputs[CrossEntropy::kLogits]->detach().requires_grad_();
    const at::Tensor& labels = *call.inputs[CrossEntropy::kTarget];
    const std::array inputs{&leaf, &labels, call.inputs[CrossEntropy::kWeight]};
    const at::Tensor loss = run({inputs, {}, call.attributes, call.scalars})[0];
    const CrossEntropy problem(Case::of(*this, call));
    const at::Tensor cotangent = cotangent_of(problem, labels, loss.scalar_type());
    return {loss.detach(), gradients_of(loss, cotangent, leaf).front()};
  }

  std::vector<Probe> probes(const Case& c) const override {
    std::vector<Probe> probes{{"normal data"}, {"heavy ends"}, {"NaN and infinity"}};
    // Another probe of a large case costs the job much, and would take no new path through memory.
    if (c.inputs[CrossEntropy::kLogits].numel() < (1 << 26)) {
      probes.insert(probes.end(),
                    {{"every label ignored"}, {"low and masked"}, {"logits given up"}});
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const CrossEntropy problem(c);
    const at::Tensor& logits = operands.inputs[CrossEntropy::kLogits];
    const at::Tensor& labels = operands.inputs[CrossEntropy::kTarget];
    const auto every = [](const at::Tensor& tensor, std::int64_t step, std::int64_t first) {
      return tensor.slice(0, first, std::nullopt, step);
    };
    // The offset would overflow a sum of exponentials that were not shifted by the maximum.
    logits.normal_(probe == kHeavyEnds ? 100 : 0, 2, random);
    labels.random_(0, problem.columns(), random);
    if (probe == kHeavyEnds) {
      every(logits, 3, 0).select(1, -1).add_(16);
      every(logits, 3, 1).select(1, 0).add_(16);
      every(logits, 3, 2).slice(1, -24).add_(12);
      every(labels, 4, 0).fill_(problem.columns() - 1);
      every(labels, 4, 1).fill_(0);
    }
    if (probe == kMasked) {
      logits.sub_(100);
      // Enough of them that their weighted sum overflows beyond doubt, and no label among them.
      if (const std::int64_t half = problem.columns() / 2; half >= 8) {
        every(logits, 2, 0).slice(1, half).fill_(rows::lowest_of(problem.logits.dtype));
        labels.remainder_(half);
      }
    }
    if (probe == kNonFinite) {
      every(logits, 8, 0).slice(1, 0, problem.columns() / 2).fill_(-kInfinity);
      every(logits, 8, 1).select(1, -1).fill_(kInfinity);
      every(logits, 8, 2).select(1, 0).fill_(std::numeric_limits<double>::quiet_NaN());
      every(logits, 8, 3).fill_(-kInfinity);
    }
    (probe == kAllIgnored ? labels : every(labels, 29, 2)).fill_(problem.ignore_index);
    if (problem.weight.defined()) {
      operands.inputs[CrossEntropy::kWeight].uniform_(0.25, 2, random);
    }
    const auto scalars =
        CrossEntropy::Scalars{problem.is_smoothed ? 0.25 : 0, saved_on(probe)}.values();
    operands.scalars.assign(scalars.begin(), scalars.end());
  }

  std::vector<Axis> axes(const Case& c) const override {
    const CrossEntropy problem(c);
    return {{problem.rows(), {0, 0, Axis::kAbsent}, {problem.is_reduced() ? Axis::kAbsent : 0, 0}}};
  }

  /// The reduced loss, its magnitude, and what it was divided by.
  std::vector<at::Tensor> totals(const Case& c, const Operands& whole) const override {
    const CrossEntropy problem(c);
    if (!problem.is_reduced()) {
      return {};
    }
    const at::Tensor losses = row_losses(problem, whole);
    const at::Tensor divisor =
        problem.is_mean()
            ? label_weights(problem, whole.inputs[CrossEntropy::kTarget], class_weights_of(whole))
                  .sum()
            : losses.new_ones({});
    return {losses.sum() / divisor, losses.square().sum().sqrt() / divisor, divisor};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const CrossEntropy problem(c);
    const at::Tensor& labels = operands.inputs[CrossEntropy::kTarget];
    at::Tensor cotangent = cotangent_of(problem, labels, at::kDouble);
    std::vector<Truth> truths;
    if (problem.is_reduced()) {
      const auto totals = std::span(operands.inputs).last(3);
      truths.push_back({totals[0], totals[1]});
      cotangent /= totals[2];
    } else {
      // The relative error of a sum is the absolute error of its logarithm.
      truths.push_back({row_losses(problem, operands),
                        label_weights(problem, labels, class_weights_of(operands))});
    }
    if (problem.has_gradient) {
      truths.push_back(gradient_of(problem, operands, cotangent));
    }
    return truths;
  }
};

struct Smoothing : role::Role {
  static double give(const Call& call) {
    return call.attributes[CrossEntropy::kSmoothed] != 0 ? call.scalars[0] : 0;
  }
  /// Autocast rounds inside the op, which the arguments do not tell.
  static bool is_open(const Case& c) { return c.attributes[CrossEntropy::kAutocast] == 0; }
};

}  // namespace

const Op& kCrossEntropy = declare<CrossEntropyOp>(
    {.name = "cross_entropy_loss",
     .inputs = 3,
     .attributes = {"reduction", "ignore", "smoothed", "autocast", "grad"},
     .overloads = {overload<aten::cross_entropy_loss, role::Input<0>, role::Input<1>,
                            role::Input<2>, role::Integer<CrossEntropy::kReduction>,
                            role::Integer<CrossEntropy::kIgnore>, Smoothing>()},
     .records_graph = true,
     .typical = "[m,n] i64[m] none reduction=1 ignore=-100 grad=1",
     .example = "[m,n] i64[m]",
     .opinfo = {"nn.functional.cross_entropy"}});

CrossEntropy::CrossEntropy(const Case& c)
    : logits(c.inputs[kLogits]),
      target(c.inputs[kTarget]),
      weight(c.inputs[kWeight]),
      reduction(c.attributes[kReduction]),
      ignore_index(c.attributes[kIgnore]),
      is_smoothed(c.attributes[kSmoothed] != 0),
      has_gradient(c.attributes[kGrad] != 0) {
  loss = TensorSpec::contiguous(c.attributes[kAutocast] != 0 ? at::kFloat : logits.dtype,
                                is_reduced() ? c10::IntArrayRef() : target.sizes);
}

}  // namespace simmer
