// Attention through each of torch's backends, with the operands brought into the form that the
// backend needs, and the result and gradients into the layout that stock's backend gives them.

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/attention/math_result.h"
#include "kernels/integer_math.h"
#include "references/attention.h"
#include "references/registry.h"

namespace simmer::kernels {
namespace {

using Backend = Attention::Backend;

std::int64_t cudnn_version() {
  static const std::int64_t version = at::detail::getCUDAHooks().versionRuntimeCuDNN();
  return version;
}

at::Tensor with_strides(const at::Tensor& tensor, c10::IntArrayRef strides) {
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[dim]) {
      return at::empty_strided(tensor.sizes(), strides, tensor.options()).copy_(tensor);
    }
  }
  return tensor;
}

at::Tensor with_gradient_strides(const at::Tensor& tensor, const c10::DimVector& strides) {
  if (!tensor.requires_grad() || !c10::GradMode::is_enabled()) {
    return tensor;
  }
  at::Tensor alias = tensor.alias();
  alias.register_hook([strides](const at::Tensor& gradient) {
    return gradient.defined() ? with_strides(gradient, strides) : gradient;
  });
  return alias;
}

/// Key or value with a copy of its head for each query head.
at::Tensor repeated(const at::Tensor& tensor, std::int64_t heads) {
  return tensor.transpose(Attention::kHeads, Attention::kTokens)
      .repeat_interleave(heads / tensor.size(Attention::kHeads), 2)
      .transpose(Attention::kHeads, Attention::kTokens);
}

class BackendPlan final : public Plan {
 public:
  BackendPlan(Attention attention, Backend backend)
      : attention_(std::move(attention)),
        backend_(backend),
        stands_in_for_math_(attention_.stock == Backend::math),
        result_strides_(attention_.result_strides()) {
    const bool is_fused = backend != Backend::math;
    for (int i = 0; i < std::ssize(steps_); ++i) {
      const TensorSpec& spec = attention_.inputs.at(i);
      Steps& steps = steps_.at(i);
      const std::int64_t width = backend == Backend::flash_attention
                                     ? std::max(attention_.width, attention_.value_width)
                                     : spec.sizes.back();
      const std::int64_t padded = round_up(width, Attention::kChunk);
      if (is_fused && (padded != spec.sizes.back() || must_copy(spec))) {
        steps.copy_width = padded;
      }
      steps.repeat = backend == Backend::efficient_attention &&
                     spec.sizes[Attention::kHeads] != attention_.heads;
      auto strides = attention_.gradient_strides(attention_.stock, i);
      if (steps.copy_width != 0 || steps.repeat ||
          strides != attention_.gradient_strides(backend, i)) {
        steps.gradient_strides = std::move(strides);
      }
    }
  }

  Outputs run(const Call& call, Memory& /*memory*/) const override {
    AttentionArguments given(call);
    if (given.mask) {
      given.mask = bias_of(*given.mask, given.query.options());
    }
    AttentionArguments arguments = given;
    arguments.query = adapt(given.query, steps_[Attention::kQuery]);
    arguments.key = adapt(given.key, steps_[Attention::kKey]);
    arguments.value = adapt(given.value, steps_[Attention::kValue]);
    at::Tensor result = arguments.attend(backend_);
    if (result.size(-1) != attention_.value_width) {
      result = result.narrow(-1, 0, attention_.value_width);
    }
    return {stands_in_for_math_ ? as_math_result(result, given)
                                : with_strides(result, result_strides_)};
  }

 private:
  /// What happens to query, key or value on its way to the backend.
  struct Steps {
    c10::DimVector gradient_strides;  // empty where the backend's own are stock's
    std::int64_t copy_width = 0;
    bool repeat = false;
  };

  /// The math backend saves few of its operands, so its callers may change them afterwards.
  bool must_copy(const TensorSpec& spec) const {
    return !Attention::has_aligned_rows(spec) || (stands_in_for_math_ && attention_.gradients > 0);
  }

  at::Tensor adapt(at::Tensor tensor, const Steps& steps) const {
    if (!steps.gradient_strides.empty()) {
      tensor = with_gradient_strides(tensor, steps.gradient_strides);
    }
    if (steps.copy_width != 0) {
      tensor = widened(tensor, steps.copy_width);
    }
    return steps.repeat ? repeated(tensor, attention_.heads) : tensor;
  }

  at::Tensor bias_of(const at::Tensor& mask, const at::TensorOptions& options) const {
    at::Tensor bias = mask;
    if (!mask.is_floating_point()) {
      const at::Tensor distinct = writable(mask);
      c10::DimVector sizes(distinct.sizes());
      sizes.back() = round_up(attention_.keys, Attention::kChunk);
      bias = at::full(sizes, attention_.hidden_score(), options)
                 .narrow(-1, 0, attention_.keys)
                 .masked_fill_(distinct, 0);
    } else if (backend_ != Backend::math && must_copy(attention_.inputs[Attention::kMask])) {
      bias = with_aligned_rows(mask);
    }
    return bias.dim() == 3 ? bias.unsqueeze(0) : bias;
  }

  Attention attention_;
  Backend backend_;
  bool stands_in_for_math_;
  c10::DimVector result_strides_;
  std::array<Steps, 3> steps_;
};

class BackendImplementation : public Implementation {
 public:
  // The fused backward passes add up their gradients with atomics.
  BackendImplementation(std::string name, Backend backend)
      : Implementation({.name = std::move(name), .deterministic = backend == Backend::math}),
        backend_(backend) {}

  std::string fingerprint() const override {
    return
#include "kernels/attention/source_hash.inc"
        " cudnn " + std::to_string(cudnn_version());
  }

  bool supports(const Case& c) const override {
    constexpr std::int64_t kMostBlocks = 65535;
    const Attention attention(c);
    // Second derivatives go through the math backend, which cannot repeat another's dropout.
    const bool needs_math = attention.stock == Backend::math && attention.dropout;
    return attention.allows(backend_) && !needs_math &&
           std::max(attention.batch, attention.heads) <= kMostBlocks && can_improve(attention);
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    return std::make_unique<BackendPlan>(Attention(c), backend_);
  }

 private:
  /// Whether the backend can take the case, and would not just repeat what stock does.
  virtual bool can_improve(const Attention& attention) const = 0;

  Backend backend_;
};

class Cudnn final : public BackendImplementation {
 public:
  Cudnn() : BackendImplementation("cudnn", Backend::cudnn_attention) {}

 private:
  bool can_improve(const Attention& attention) const override {
    constexpr std::int64_t kWidest = 128;
    constexpr std::int64_t kFirstRightOnRaggedLengths = 91501;
    if (attention.stock == Backend::cudnn_attention) {
      return attention.is_masked() && attention.keys % Attention::kChunk != 0;
    }
    // Its backward pass cannot be left out, as as_math_result() needs for second derivatives.
    const int most_gradients = attention.stock == Backend::math ? 0 : 3;
    return attention.dtype != at::kFloat && attention.gradients <= most_gradients &&
           std::max(attention.width, attention.value_width) <= kWidest && attention.keys > 1 &&
           (attention.queries > 1 || !attention.dropout) &&
           cudnn_version() >= kFirstRightOnRaggedLengths;
  }
};

class Flash final : public BackendImplementation {
 public:
  Flash() : BackendImplementation("flash", Backend::flash_attention) {}

 private:
  bool can_improve(const Attention& attention) const override {
    // Some GPUs lack the shared memory for wider heads with dropout, which no trial would show.
    const std::int64_t widest = attention.dropout ? 192 : 256;
    // Its causal mask ends in the last key, where stock's starts in the first.
    return attention.stock != Backend::flash_attention && attention.dtype != at::kFloat &&
           !attention.is_masked() && (!attention.causal || attention.queries == attention.keys) &&
           std::max(attention.width, attention.value_width) <= widest;
  }
};

class Efficient final : public BackendImplementation {
 public:
  Efficient() : BackendImplementation("efficient", Backend::efficient_attention) {}

 private:
  // It builds fp32 products from TF32 ones, which errs three times as much as the math backend.
  bool can_improve(const Attention& attention) const override {
    return attention.stock != Backend::efficient_attention && !attention.is_precise;
  }
};

class Math final : public BackendImplementation {
 public:
  Math() : BackendImplementation("math", Backend::math) {}

 private:
  // It keeps the scores for the backward pass, so they may be no larger than the query.
  bool can_improve(const Attention& attention) const override {
    return attention.stock != Backend::math && attention.keys <= attention.width;
  }
};

const Registered<Cudnn> kCudnn(attention_op);
const Registered<Flash> kFlash(attention_op);
const Registered<Efficient> kEfficient(attention_op);
const Registered<Math> kMath(attention_op);

}  // namespace
}  // namespace simmer::kernels
