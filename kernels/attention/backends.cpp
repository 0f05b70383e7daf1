// Attention through each of torch's backends, with the operands brought into the form that the
// backend needs, and the result and gradients into the layout that stock's backend gives them.

#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/attention/math_result.h"
#include "kernels/attention/platform.h"
#include "kernels/common/embedded.h"
#include "references/core/registry.h"
#include "references/ops/attention.h"

namespace simmer::kernels {
namespace {

using Backend = Attention::Backend;

/// Passes a tensor on, and gives its gradient the strides.
struct GradientStrides : torch::autograd::Function<GradientStrides> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& tensor,
                            c10::IntArrayRef strides) {
    context->set_materialize_grads(false);
    context->saved_data["strides"] = strides;
    return tensor;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& incoming) {
    const at::Tensor& gradient = incoming.front();
    return {gradient.defined()
                ? with_strides(gradient, context->saved_data["strides"].toIntVector())
                : gradient,
            at::Tensor()};
  }
};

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
      const std::int64_t padded = Attention::whole_chunks(width);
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

  /// The call that run() makes, except that a copy's rows may be in another order.
  BackendCall backend_call() const {
    BackendCall call{backend_, attention_.inputs, attention_.gradients, attention_.causal};
    for (int i = 0; i < std::ssize(steps_); ++i) {
      if (const Steps& steps = steps_.at(i); steps.copy_width != 0 || steps.repeat) {
        c10::DimVector sizes = call.inputs.at(i).sizes;
        sizes[Attention::kHeads] = steps.repeat ? attention_.heads : sizes[Attention::kHeads];
        sizes.back() = std::max(sizes.back(), steps.copy_width);
        call.inputs.at(i) = TensorSpec::contiguous(attention_.dtype, sizes);
      }
    }
    if (TensorSpec& mask = call.inputs[Attention::kMask]; mask.defined()) {
      c10::DimVector sizes = mask.sizes;
      sizes.insert(sizes.begin(), mask.dim() == 3 ? 1 : 0, 1);
      sizes.back() = Attention::whole_chunks(attention_.keys);
      mask = TensorSpec::contiguous(attention_.dtype, sizes);
      mask.sizes.back() = attention_.keys;
    }
    return call;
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
    if (!steps.gradient_strides.empty() && tensor.requires_grad() && c10::GradMode::is_enabled()) {
      tensor = GradientStrides::apply(tensor, c10::IntArrayRef(steps.gradient_strides));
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
      sizes.back() = Attention::whole_chunks(attention_.keys);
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
    return fmt::format("{} cudnn {}", source_hash(__FILE__),
                       at::detail::getCUDAHooks().versionRuntimeCuDNN());
  }

  bool supports(const Case& c) const override {
    constexpr std::int64_t kMostBlocks = 65535;
    const Attention attention(c);
    if (attention.dropout || !attention.allows(backend_) || !can_improve(attention) ||
        std::max(attention.batch, attention.heads) > kMostBlocks) {
      return false;
    }
    if (backend_ == Backend::math) {
      return true;
    }
    const AttentionPlatform platform =
        assumed_attention_platform ? *assumed_attention_platform : AttentionPlatform::of(c.device);
    return !has_known_fault(attention, platform) &&
           platform.torch_accepts(BackendPlan(attention, backend_).backend_call());
  }

  std::unique_ptr<Plan> prepare(const Case& c, const Configuration& /*configuration*/,
                                Wait /*wait*/) const override {
    return std::make_unique<BackendPlan>(Attention(c), backend_);
  }

  bool is_as_repeatable_as_stock(const Case& c) const override {
    const Attention attention(c);
    return traits().deterministic || attention.gradients == 0 || attention.stock != Backend::math;
  }

 private:
  /// Whether the backend computes what the case asks, and would not just repeat what stock does.
  virtual bool can_improve(const Attention& attention) const = 0;
  /// Whether the backend is known to be wrong on a case that torch may still let it take. Lengths
  /// are no part of a class, so a fault of some lengths would serve on a prediction.
  virtual bool has_known_fault(const Attention& /*attention*/,
                               const AttentionPlatform& /*platform*/) const {
    return false;
  }

  Backend backend_;
};

class Cudnn final : public BackendImplementation {
 public:
  Cudnn() : BackendImplementation("cudnn", Backend::cudnn_attention) {}

 private:
  bool can_improve(const Attention& attention) const override {
    if (attention.stock == Backend::cudnn_attention) {
      return attention.is_masked() && attention.keys % Attention::kChunk != 0;
    }
    return attention.dtype != at::kFloat && attention.gradients <= Attention::kMask;
  }

  bool has_known_fault(const Attention& attention,
                       const AttentionPlatform& platform) const override {
    const auto is_before = [&](int minor, int patch = 0) {
      return platform.cudnn < 90000 + (minor * 100) + patch;
    };
    const bool has_one_query = attention.queries == 1;
    const bool is_blackwell = platform.capability >= 100 && platform.capability < 120;
    const bool errs_on_ragged_lengths = is_before(15, 1);
    // 9.26 masks the last tile of keys, but still not the rows beside a single query.
    const bool errs_on_low_scores =
        attention.has_unmasked_padding_in_cudnn() && (is_before(26) || has_one_query);
    const bool errs_in_decoding = has_one_query && is_blackwell && !is_before(19) && is_before(26);
    return errs_on_ragged_lengths || errs_on_low_scores || errs_in_decoding;
  }
};

class Flash final : public BackendImplementation {
 public:
  Flash() : BackendImplementation("flash", Backend::flash_attention) {}

 private:
  bool can_improve(const Attention& attention) const override {
    // Its causal mask ends in the last key, where stock's starts in the first.
    return attention.stock != Backend::flash_attention && attention.dtype != at::kFloat &&
           !attention.is_masked() && (!attention.causal || attention.queries == attention.keys);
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

  // Where all heads share one key, it takes the heads for rows in a block of a single query, and
  // then misplaces the mask.
  bool has_known_fault(const Attention& attention,
                       const AttentionPlatform& /*platform*/) const override {
    constexpr std::int64_t kSmallestBlock = 32;
    return attention.inputs[Attention::kKey].strides[Attention::kHeads] == 0 &&
           attention.queries % kSmallestBlock == 1 && (attention.is_masked() || attention.causal);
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

const Registered<Cudnn> kCudnn({"scaled_dot_product_attention"});
const Registered<Flash> kFlash({"scaled_dot_product_attention"});
const Registered<Efficient> kEfficient({"scaled_dot_product_attention"});
const Registered<Math> kMath({"scaled_dot_product_attention"});

}  // namespace
}  // namespace simmer::kernels
