#include "references/attention_case.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include <limits>
#include <utility>

namespace simmer {
namespace {

c10::DimVector swapped(c10::DimVector values, int first, int second) {
  std::swap(values[first], values[second]);
  return values;
}

/// Contiguous once two dimensions are swapped.
c10::DimVector transposed_strides(const c10::DimVector& sizes, int first, int second) {
  return swapped(c10::contiguous_strides(swapped(sizes, first, second)), first, second);
}

/// What a backend allocates for a result of these sizes that corresponds to `operand`.
c10::DimVector allocated_strides(Attention::Backend backend, const c10::DimVector& sizes,
                                 const TensorSpec& operand) {
  const auto tokens_first = [](const c10::DimVector& values) {
    return swapped(values, Attention::kHeads, Attention::kTokens);
  };
  if (backend == Attention::Backend::efficient_attention) {
    return transposed_strides(sizes, Attention::kHeads, Attention::kTokens);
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

}  // namespace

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
  const bool tf32 = context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
                    at::Float32Precision::TF32;
  return (tf32 ? kTf32Mode : 0) + (context.allowFP16BF16ReductionMathSDP() ? 2 : 0);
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

double Attention::hidden_score() const {
  constexpr double kLowestHalf = -65504;
  return stock == Backend::cudnn_attention ? kLowestHalf : -std::numeric_limits<double>::infinity();
}

c10::DimVector Attention::result_strides() const {
  c10::DimVector sizes{batch, heads, queries, value_width};
  if (stock == Backend::flash_attention && width % kChunk != 0) {
    sizes.back() += kChunk - (width % kChunk);  // stock returns a slice of the padded result
    return c10::contiguous_strides(sizes);
  }
  return allocated_strides(stock, sizes, inputs[kQuery]);
}

c10::DimVector Attention::gradient_strides(Backend backend, int input) const {
  if (backend == Backend::math && input == kKey && !is_grouped()) {
    return transposed_strides(inputs[kKey].sizes, kTokens, kWidth);
  }
  return allocated_strides(backend, inputs.at(input).sizes, inputs.at(input));
}

}  // namespace simmer
