#include "references/ops/attention_case.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_cudnn_attention_backward_ops.h>
#include <ATen/ops/_cudnn_attention_forward_ops.h>
#include <ATen/ops/_efficient_attention_backward_ops.h>
#include <ATen/ops/_efficient_attention_forward_ops.h>
#include <ATen/ops/_flash_attention_backward_ops.h>
#include <ATen/ops/_flash_attention_forward_ops.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward_ops.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_ops.h>
#include <c10/util/strides.h>
#include <torch/version.h>

#include <limits>
#include <utility>

#include "references/core/overrides.h"
#include "references/support/precision.h"

namespace simmer {
namespace {

c10::DimVector swapped(const c10::DimVector& values, int first, int second) {
  c10::DimVector result = values;
  result[first] = values[second];
  result[second] = values[first];
  return result;
}

/// What a backend allocates for a result of these sizes that corresponds to `operand`.
c10::DimVector allocated_strides(Attention::Backend backend, const c10::DimVector& sizes,
                                 const TensorSpec& operand) {
  const auto tokens_first = [](const c10::DimVector& values) {
    return swapped(values, Attention::kHeads, Attention::kTokens);
  };
  if (backend == Attention::Backend::efficient_attention) {
    return Attention::tokens_first_strides(sizes);
  }
  if (backend == Attention::Backend::cudnn_attention) {
    return c10::DimVector(c10::IntArrayRef(at::infer_dense_strides(sizes, operand.strides)));
  }
  if (backend == Attention::Backend::flash_attention && sizes.back() % Attention::kChunk == 0) {
    const auto strides =
        at::infer_dense_strides(tokens_first(sizes), tokens_first(operand.strides));
    return tokens_first(c10::DimVector(c10::IntArrayRef(strides)));
  }
  return c10::contiguous_strides(sizes);
}

template <typename... Stock>
bool is_any_overridden() {
  return (is_overridden<Stock>(c10::DispatchKey::CUDA) || ...);
}

}  // namespace

c10::DimVector Attention::tokens_first_strides(c10::IntArrayRef sizes) {
  const std::int64_t row = sizes[kHeads] * sizes[kWidth];
  return {sizes[kTokens] * row, sizes[kWidth], row, 1};
}

std::int64_t Attention::disabled_backends() {
  const at::Context& context = at::globalContext();
  const auto bit = [](Backend backend, bool is_enabled) {
    return is_enabled ? 0 : 1 << static_cast<int>(backend);
  };
  return bit(Backend::math, context.userEnabledMathSDP()) |
         bit(Backend::flash_attention, context.userEnabledFlashSDP()) |
         bit(Backend::efficient_attention, context.userEnabledMemEfficientSDP()) |
         bit(Backend::cudnn_attention, context.userEnabledCuDNNSDP());
}

std::int64_t Attention::math_mode() {
  const at::Context& context = at::globalContext();
  const auto precision = product_precision(context, c10::kCUDA);
  return (precision == Precision::TF32 ? kTf32Mode : 0) +
         (context.allowFP16BF16ReductionMathSDP() ? kReducedMode : 0) +
         (is_known_precision(precision) ? 0 : kUnknownMode);
}

bool Attention::has_overridden_backend() {
  using namespace at::_ops;
  return is_any_overridden<_scaled_dot_product_flash_attention, _flash_attention_forward,
                           _scaled_dot_product_flash_attention_backward, _flash_attention_backward,
                           _scaled_dot_product_efficient_attention, _efficient_attention_forward,
                           _scaled_dot_product_efficient_attention_backward,
                           _efficient_attention_backward, _scaled_dot_product_cudnn_attention,
                           _cudnn_attention_forward, _scaled_dot_product_cudnn_attention_backward,
                           _cudnn_attention_backward>();
}

double Attention::hidden_score(Backend backend, int torch_minor) {
  constexpr double kLowestHalf = -65504;
  return backend == Backend::cudnn_attention && torch_minor <= 11
             ? kLowestHalf
             : -std::numeric_limits<double>::infinity();
}

bool Attention::has_aligned_rows(const TensorSpec& spec) {
  bool is_aligned = spec.alignment == kFullAlignment && spec.strides.back() == 1;
  for (int dim = 0; dim < spec.dim() - 1; ++dim) {
    is_aligned = is_aligned && spec.strides[dim] % kChunk == 0;
  }
  return is_aligned;
}

Attention::Attention(const Case& c)
    : inputs{c.inputs[kQuery], c.inputs[kKey], c.inputs[kValue], c.inputs[kMask]},
      dtype(inputs[kQuery].dtype),
      batch(inputs[kQuery].sizes[kBatch]),
      heads(inputs[kQuery].sizes[kHeads]),
      key_heads(inputs[kKey].sizes[kHeads]),
      queries(inputs[kQuery].sizes[kTokens]),
      keys(inputs[kKey].sizes[kTokens]),
      width(inputs[kQuery].sizes[kWidth]),
      value_width(inputs[kValue].sizes[kWidth]),
      causal(c.attributes[kCausal] != 0),
      dropout(c.attributes[kDropout] != 0),
      is_precise(dtype == at::kFloat && (c.attributes[kMathMode] & kTf32Mode) == 0),
      gradients(static_cast<int>(c.attributes[kGradients])),
      stock(static_cast<Backend>(c.attributes[kStock])),
      disabled(c.attributes[kDisabled]) {}

std::int64_t Attention::mask_size(int dim) const {
  const int own_dim = dim + inputs[kMask].dim() - 4;
  return own_dim < 0 ? 1 : inputs[kMask].sizes[own_dim];
}

double Attention::hidden_score() const { return hidden_score(stock, TORCH_VERSION_MINOR); }

c10::DimVector Attention::result_strides() const {
  c10::DimVector sizes = inputs[kQuery].sizes;
  sizes.back() = value_width;
  if (stock == Backend::flash_attention && width % kChunk != 0) {
    sizes.back() = whole_chunks(width);  // stock returns a slice of the padded result
    return c10::contiguous_strides(sizes);
  }
  return allocated_strides(stock, sizes, inputs[kQuery]);
}

c10::DimVector Attention::gradient_strides(Backend backend, int input) const {
  if (backend == Backend::math && input == kKey && !is_grouped()) {
    return {key_heads * width * keys, width * keys, 1, keys};  // that of a transposed product
  }
  return allocated_strides(backend, inputs.at(input).sizes, inputs.at(input));
}

}  // namespace simmer
