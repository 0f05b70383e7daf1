// The fused cross-entropy in plain loops, which takes a composite op through every part of Simmer
// on a machine without a GPU.

#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/common/embedded.h"
#include "kernels/cross_entropy/plan.h"
#include "references/core/registry.h"

namespace simmer::kernels::cross_entropy {
namespace {

template <typename T>
class CpuPasses final : public CrossEntropyPasses {
 public:
  explicit CpuPasses(const Case& c) : problem_(c) {}

  void forward(const CrossEntropyArguments& arguments, const CrossEntropySaves& saves, void* loss,
               Memory& /*memory*/) const override {
    Terms total;
    double total_weight = 0;
    for (std::int64_t row = 0; row < arguments.rows; ++row) {
      const Terms terms = forward_row(arguments, saves, row);
      if (problem_.is_reduced()) {
        total.of_label += terms.of_label;
        total.of_classes += terms.of_classes;
        total_weight += arguments.records[row].label_weight;
      } else {
        static_cast<T*>(loss)[row] = static_cast<float>(loss_of(arguments, terms));
      }
    }
    *arguments.total_weight = static_cast<float>(total_weight);
    if (problem_.is_reduced()) {
      *static_cast<T*>(loss) =
          static_cast<float>(loss_of(arguments, total) / (problem_.is_mean() ? total_weight : 1));
    }
  }

  void backward(const CrossEntropyArguments& arguments, const void* cotangent,
                std::int64_t cotangent_stride, void* gradient) const override {
    const double divisor = problem_.is_mean() ? *arguments.total_weight : 1;
    for (std::int64_t row = 0; row < arguments.rows; ++row) {
      const RowRecord& record = arguments.records[row];
      const std::int64_t label = arguments.target[row * arguments.target_stride];
      const double incoming = static_cast<const T*>(cotangent)[row * cotangent_stride];
      const double scale = label == arguments.ignore_index ? 0 : incoming / divisor;
      const double on_label = scale * arguments.on_label * record.label_weight;
      const double spread = problem_.is_smoothed ? scale * arguments.spread : 0;
      const double factor = (on_label + (spread * record.class_weights)) / record.sum;
      const T* const logits = row_of(arguments, row);
      T* const out = static_cast<T*>(gradient) + (row * arguments.columns);
      for (int i = 0; i < arguments.columns; ++i) {
        const double wanted = (spread * weight_of(arguments, i)) + (i == label ? on_label : 0);
        out[i] = static_cast<float>(
            (factor * std::exp(static_cast<double>(logits[i]) - record.max)) - wanted);
      }
    }
  }

 private:
  /// A RowTerms, or a sum of them.
  struct Terms {
    double of_label = 0;
    double of_classes = 0;
  };

  /// Infinite where stock, which holds the value in T, overflows.
  static double in_range(double value) {
    const float rounded = static_cast<T>(static_cast<float>(value));
    return std::isinf(rounded) ? rounded : value;
  }

  double loss_of(const CrossEntropyArguments& arguments, const Terms& terms) const {
    return (arguments.on_label * in_range(terms.of_label)) +
           (problem_.is_smoothed ? arguments.spread * in_range(terms.of_classes) : 0);
  }

  static const T* row_of(const CrossEntropyArguments& arguments, std::int64_t row) {
    return static_cast<const T*>(arguments.logits) + (row * arguments.row_stride);
  }

  static double weight_of(const CrossEntropyArguments& arguments, std::int64_t column) {
    const auto* const weight = static_cast<const T*>(arguments.weight);
    return weight == nullptr ? 1 : static_cast<double>(weight[column]);
  }

  /// Writes the row's record and what is saved of it.
  Terms forward_row(const CrossEntropyArguments& arguments, const CrossEntropySaves& saves,
                    std::int64_t row) const {
    const std::int64_t label = arguments.target[row * arguments.target_stride];
    const bool is_ignored = label == arguments.ignore_index;
    TORCH_CHECK_INDEX(is_ignored || (label >= 0 && label < arguments.columns), "Target ", label,
                      " is out of bounds.");
    const T* const logits = row_of(arguments, row);
    double max = -std::numeric_limits<double>::infinity();
    for (int i = 0; i < arguments.columns; ++i) {
      max = std::max<double>(max, logits[i]);
    }
    double sum = 0;
    double class_weights = 0;
    double gaps = 0;
    for (int i = 0; i < arguments.columns; ++i) {
      const double gap = max - static_cast<double>(logits[i]);
      sum += std::exp(-gap);
      class_weights += weight_of(arguments, i);
      gaps += weight_of(arguments, i) * gap;
    }
    const double label_weight = is_ignored ? 0 : weight_of(arguments, label);
    const double log_sum = std::log(sum);
    RowRecord& record = arguments.records[row];
    record = {static_cast<float>(max), static_cast<float>(sum), static_cast<float>(label_weight),
              static_cast<float>(class_weights)};
    if (saves.copy != nullptr) {
      std::copy_n(logits, arguments.columns,
                  static_cast<T*>(saves.copy) + (row * arguments.columns));
    }
    if (saves.log_probabilities != nullptr) {
      std::transform(logits, logits + arguments.columns,
                     static_cast<T*>(saves.log_probabilities) + (row * arguments.columns),
                     [&](double logit) { return static_cast<float>(logit - max - log_sum); });
      record.max = 0;
      record.sum = std::isfinite(log_sum) ? 1 : std::numeric_limits<float>::quiet_NaN();
    }
    if (is_ignored) {
      return {};
    }
    return {label_weight * in_range(max - static_cast<double>(logits[label]) + log_sum),
            gaps + (class_weights * log_sum)};
  }

  CrossEntropy problem_;
};

class FusedOnCpu final : public Implementation {
 public:
  FusedOnCpu() : Implementation({.name = "fused_cpu", .device = c10::kCPU}) {}

  std::string fingerprint() const override { return source_hash(__FILE__); }

  bool supports(const Case& /*c*/) const override { return true; }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    switch (c.inputs[CrossEntropy::kLogits].dtype) {
      case at::kFloat:
        return make_cross_entropy_plan(c, std::make_shared<CpuPasses<float>>(c));
      case at::kHalf:
        return make_cross_entropy_plan(c, std::make_shared<CpuPasses<at::Half>>(c));
      default:
        return make_cross_entropy_plan(c, std::make_shared<CpuPasses<at::BFloat16>>(c));
    }
  }
};

const Registered<FusedOnCpu> kRegistered({"cross_entropy_loss"});

}  // namespace
}  // namespace simmer::kernels::cross_entropy
