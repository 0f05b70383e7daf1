#include "references/ops/attention_backend.h"

#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include <vector>

#include "references/core/operands.h"
#include "references/core/plain_keys.h"

namespace simmer {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Backend = Attention::Backend;

/// Torch 2.11 reuses a cuDNN plan whatever the incoming gradient's layout is, and then computes
/// wrong gradients. The bits of the dropout rate are in a plan's key, so with this one our calls
/// and the job's own never share a plan.
constexpr double kNoDropoutInCudnn = -0.0;

/// What the backward pass of a fused backend reads, beyond the inputs.
enum Saved : std::uint8_t {
  kResult = Attention::kMask + 1,
  kLogSumExp,
  kSeed,
  kOffset,
  kQueryStarts,
  kKeyStarts,
  kSavedCount
};

bool has_strides(const Tensor& tensor, c10::IntArrayRef strides) {
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[dim]) {
      return false;
    }
  }
  return true;
}

/// `tensor` in aligned memory, with exactly these strides, which may broadcast or leave gaps.
Tensor laid_out(const Tensor& tensor, c10::IntArrayRef strides) {
  if (has_strides(tensor, strides) && alignment_of(tensor.const_data_ptr()) == kFullAlignment) {
    return tensor.strides() == strides ? tensor : tensor.as_strided(tensor.sizes(), strides);
  }
  const std::int64_t span = span_of(tensor.sizes(), strides);
  const Tensor memory = at::empty({Attention::whole_chunks(span)}, tensor.options());
  if (span != tensor.numel()) {
    memory.zero_();  // a chunk may reach into a gap
  }
  Tensor copy = memory.as_strided(tensor.sizes(), strides);
  const Tensor distinct = writable(copy);
  distinct.copy_(tensor.as_strided(distinct.sizes(), tensor.strides()));
  return copy;
}

/// The layout that most models send back, and into which flash and efficient copy any other.
Tensor with_tokens_first(const Tensor& gradient) {
  // A batch of gradients under vmap has no memory to look at.
  return gradient.has_storage()
             ? laid_out(gradient, Attention::tokens_first_strides(gradient.sizes()))
             : gradient.transpose(1, 2).contiguous().transpose(1, 2);
}

Tensor for_every_score(const Tensor& mask, const Tensor& query, const Tensor& key) {
  return mask.defined() ? mask.expand({query.size(0), query.size(1), query.size(2), key.size(2)})
                        : mask;
}

variable_list fused_forward(const AttentionArguments& arguments, Backend backend, bool trains) {
  const auto& [query, key, value, mask, causal, scale] = arguments;
  variable_list saved{query, key, value, mask.value_or(Tensor())};
  saved.resize(kSavedCount);
  auto results = std::tie(saved[kResult], saved[kLogSumExp], saved[kQueryStarts], saved[kKeyStarts],
                          std::ignore, std::ignore, saved[kSeed], saved[kOffset], std::ignore);
  if (backend == Backend::cudnn_attention) {
    results = at::_scaled_dot_product_cudnn_attention(query, key, value, mask, trains,
                                                      kNoDropoutInCudnn, causal, false, scale);
  } else if (backend == Backend::flash_attention) {
    results = at::_scaled_dot_product_flash_attention(query, key, value, 0, causal, false, scale);
  } else {
    const auto bias = mask ? std::optional(for_every_score(*mask, query, key)) : std::nullopt;
    std::tie(saved[kResult], saved[kLogSumExp], saved[kSeed], saved[kOffset]) =
        at::_scaled_dot_product_efficient_attention(query, key, value, bias, trains, 0, causal,
                                                    scale);
  }
  return saved;
}

/// A fused backend's two passes. Torch's own node hands the backward pass its tensors as they
/// come, and each backend is wrong, raises or faults on other layouts.
struct FusedAttention : torch::autograd::Function<FusedAttention> {
  static constexpr int kArguments = 6;

  static Tensor forward(AutogradContext* context, const Tensor& /*query*/, const Tensor& /*key*/,
                        const Tensor& /*value*/, const std::optional<Tensor>& mask,
                        const AttentionArguments* arguments, Backend backend) {
    const variable_list saved = fused_forward(*arguments, backend, true);
    std::vector<std::int64_t> strides;
    for (const Tensor& tensor : std::span(saved).first(kSeed)) {
      if (tensor.defined()) {
        strides.insert(strides.end(), tensor.strides().begin(), tensor.strides().end());
      }
    }
    context->save_for_backward(saved);
    context->set_materialize_grads(false);
    context->saved_data["strides"] = strides;
    context->saved_data["backend"] = static_cast<std::int64_t>(backend);
    context->saved_data["causal"] = arguments->causal;
    context->saved_data["scale"] = arguments->scale;
    context->saved_data["trains_mask"] = mask && mask->requires_grad();
    return saved[kResult];
  }

  /// With the strides that they had in the forward pass, which offloading does not keep.
  static variable_list saved_in(AutogradContext* context) {
    variable_list saved = context->get_saved_variables();
    const std::vector<std::int64_t> all = context->saved_data["strides"].toIntVector();
    c10::IntArrayRef strides(all);
    for (Tensor& tensor : std::span(saved).first(kSeed)) {
      if (tensor.defined()) {
        tensor = laid_out(tensor, strides.slice(0, tensor.dim()));
        strides = strides.slice(tensor.dim());
      }
    }
    return saved;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    variable_list outgoing(kArguments);
    if (!incoming.front().defined()) {
      return outgoing;
    }
    const variable_list saved = saved_in(context);
    const Tensor& query = saved[Attention::kQuery];
    const Tensor& key = saved[Attention::kKey];
    const Tensor& value = saved[Attention::kValue];
    const Tensor& mask = saved[Attention::kMask];
    const auto backend = static_cast<Backend>(context->saved_data["backend"].toInt());
    const bool causal = context->saved_data["causal"].toBool();
    const double scale = context->saved_data["scale"].toDouble();
    const Tensor gradient = with_tokens_first(incoming.front());
    auto gradients = std::tie(outgoing[Attention::kQuery], outgoing[Attention::kKey],
                              outgoing[Attention::kValue]);
    if (backend == Backend::cudnn_attention) {
      gradients = at::_scaled_dot_product_cudnn_attention_backward(
          gradient, query, key, value, saved[kResult], saved[kLogSumExp], saved[kSeed],
          saved[kOffset], mask, saved[kQueryStarts], saved[kKeyStarts], query.size(2), key.size(2),
          kNoDropoutInCudnn, causal, scale);
    } else if (backend == Backend::flash_attention) {
      gradients = at::_scaled_dot_product_flash_attention_backward(
          gradient, query, key, value, saved[kResult], saved[kLogSumExp], saved[kQueryStarts],
          saved[kKeyStarts], query.size(2), key.size(2), 0, causal, saved[kSeed], saved[kOffset],
          scale);
    } else {
      const bool trains_mask = context->saved_data["trains_mask"].toBool();
      Tensor of_scores;
      std::tuple_cat(gradients, std::tie(of_scores)) =
          at::_scaled_dot_product_efficient_attention_backward(
              gradient, query, key, value, for_every_score(mask, query, key), saved[kResult],
              saved[kLogSumExp], saved[kSeed], saved[kOffset], 0, {true, true, true, trains_mask},
              causal, scale);
      if (trains_mask) {
        outgoing[Attention::kMask] = of_scores.sum_to_size(mask.sizes());
      }
    }
    return outgoing;
  }
};

}  // namespace

AttentionArguments::AttentionArguments(const Call& call)
    : query(*call.inputs[Attention::kQuery]),
      key(*call.inputs[Attention::kKey]),
      value(*call.inputs[Attention::kValue]),
      causal(call.attributes[Attention::kCausal] != 0),
      scale(call.scalars[Attention::kScale]) {
  if (call.inputs[Attention::kMask]->defined()) {
    mask = *call.inputs[Attention::kMask];
  }
}

Tensor AttentionArguments::attend(Backend backend) const {
  if (backend == Backend::math) {
    return std::get<0>(at::_scaled_dot_product_attention_math(query, key, value, mask, 0, causal,
                                                              std::nullopt, scale, true));
  }
  const bool trains =
      c10::GradMode::is_enabled() && (query.requires_grad() || key.requires_grad() ||
                                      value.requires_grad() || (mask && mask->requires_grad()));
  return trains ? FusedAttention::apply(query, key, value, mask, this, backend)
                : fused_forward(*this, backend, false)[kResult];
}

bool is_plain_on_gpu(const Tensor& tensor) {
  return are_plain(tensor.key_set(), c10::DispatchKey::CUDA) && !tensor._fw_grad(0).defined();
}

Tensor with_strides(const Tensor& tensor, c10::IntArrayRef strides) {
  return has_strides(tensor, strides)
             ? tensor
             : tensor.new_empty_strided(tensor.sizes(), strides).copy_(tensor);
}

Tensor widened(const Tensor& tensor, std::int64_t width) {
  const Tensor copy = at::constant_pad_nd(tensor, {0, width - tensor.size(-1)});
  return copy.stride(-1) == 1 ? copy : copy.contiguous();
}

Tensor with_aligned_rows(const Tensor& tensor) {
  return widened(tensor, Attention::whole_chunks(tensor.size(-1))).narrow(-1, 0, tensor.size(-1));
}

}  // namespace simmer
