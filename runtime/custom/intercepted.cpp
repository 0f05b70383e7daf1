// The intercepted ops that take implementations from outside, with the arguments of their ATen ops.

#include <array>

#include "references/ops/attention.h"
#include "references/ops/convolution.h"
#include "references/ops/cross_entropy.h"
#include "references/ops/embedding.h"
#include "references/ops/group_norm.h"
#include "references/ops/layer_norm.h"
#include "references/ops/matmul.h"
#include "references/ops/softmax.h"
#include "references/ops/sum.h"
#include "runtime/custom/signature.h"

namespace simmer::runtime {
namespace {

using Integers = std::vector<std::int64_t>;

Arguments product(const Call& call) { return {tensor(call, 0), tensor(call, 1)}; }

/// The usual factors come from the case, so that a predicate sees them.
Arguments product_with_addend(const Call& call) {
  const auto beta = static_cast<Product::Beta>(call.attributes[Product::kBeta]);
  return {tensor(call, Product::kAddend), tensor(call, Product::kA), tensor(call, Product::kB),
          beta == Product::Beta::kOther ? call.scalars[1]
                                        : static_cast<double>(beta == Product::Beta::kOne),
          call.attributes[Product::kScaled] != 0 ? call.scalars[0] : 1.0};
}

Arguments softmax(const Call& call) { return {tensor(call, 0), -1, call.attributes[0] != 0}; }

Arguments softmax_backward(const Call& call) { return {tensor(call, 0), tensor(call, 1)}; }

bool keeps_dtype(const Case& c) { return c.attributes[0] == 0; }

Arguments reduction(const Call& call) {
  Integers dims;
  for (int dim = 0; dim < call.inputs[0]->dim(); ++dim) {
    if (((call.attributes[Reduction::kDims] >> dim) & 1) != 0) {
      dims.push_back(dim);
    }
  }
  return {tensor(call, 0), dims, call.attributes[Reduction::kKeepDim] != 0};
}

bool does_not_widen(const Case& c) { return c.attributes[Reduction::kToFloat] == 0; }

Integers normalized_shape(const Call& call) {
  const c10::IntArrayRef sizes = call.inputs[LayerNorm::kX]->sizes();
  return sizes.slice(sizes.size() - call.attributes[LayerNorm::kDims]).vec();
}

c10::List<bool> output_mask(std::int64_t bits, int count) {
  c10::List<bool> mask;
  for (int bit = 0; bit < count; ++bit) {
    mask.push_back(((bits >> bit) & 1) != 0);
  }
  return mask;
}

Arguments layer_norm(const Call& call) {
  return {tensor(call, LayerNorm::kX), normalized_shape(call), tensor(call, LayerNorm::kWeight),
          tensor(call, LayerNorm::kBias), call.scalars[0]};
}

Arguments layer_norm_backward(const Call& call) {
  return {tensor(call, LayerNorm::kGrad), tensor(call, LayerNorm::kX),
          normalized_shape(call),         tensor(call, LayerNorm::kMean),
          tensor(call, LayerNorm::kRstd), tensor(call, LayerNorm::kWeight),
          tensor(call, LayerNorm::kBias), output_mask(call.attributes[LayerNorm::kMask], 3)};
}

Arguments rms_norm(const Call& call) {
  return {tensor(call, LayerNorm::kX), normalized_shape(call), tensor(call, LayerNorm::kWeight),
          call.scalars[0]};
}

Arguments rms_norm_backward(const Call& call) {
  return {tensor(call, LayerNorm::kGrad),   tensor(call, LayerNorm::kX),
          normalized_shape(call),           tensor(call, LayerNorm::kRstd),
          tensor(call, LayerNorm::kWeight), output_mask(call.attributes[LayerNorm::kMask], 2)};
}

Arguments cross_entropy(const Call& call) {
  return {tensor(call, CrossEntropy::kLogits),
          tensor(call, CrossEntropy::kTarget),
          tensor(call, CrossEntropy::kWeight),
          call.attributes[CrossEntropy::kReduction],
          call.attributes[CrossEntropy::kIgnore],
          call.attributes[CrossEntropy::kSmoothed] != 0 ? call.scalars[0] : 0.0};
}

/// Autocast rounds inside the op, which the arguments do not tell.
bool is_without_autocast(const Case& c) { return c.attributes[CrossEntropy::kAutocast] == 0; }

Arguments attention(const Call& call) {
  const auto heads = [&](int input) { return call.inputs[input]->size(Attention::kHeads); };
  return {tensor(call, Attention::kQuery),
          tensor(call, Attention::kKey),
          tensor(call, Attention::kValue),
          tensor(call, Attention::kMask),
          0.0,
          call.attributes[Attention::kCausal] != 0,
          call.scalars[Attention::kScale],
          heads(Attention::kQuery) != heads(Attention::kKey)};
}

/// Only stock serves a call with dropout, whose mask a recomputation must draw again.
bool is_without_dropout(const Case& c) { return c.attributes[Attention::kDropout] == 0; }

Arguments convolution(const Call& call) {
  const auto pair = [&](int first) {
    return Integers{call.attributes[first], call.attributes[first + 1]};
  };
  return {tensor(call, Convolution::kInput),    tensor(call, Convolution::kWeight),
          tensor(call, Convolution::kBias),     pair(Convolution::kStrideH),
          pair(Convolution::kPaddingH),         pair(Convolution::kDilationH),
          call.attributes[Convolution::kGroups]};
}

Arguments embedding_backward(const Call& call) {
  return {tensor(call, 0), tensor(call, 1), call.attributes[EmbeddingBackward::kRows],
          call.attributes[EmbeddingBackward::kPadding]};
}

constexpr const char* kSoftmaxBackward = "softmax_backward(Tensor grad, Tensor output) -> Tensor";
constexpr const char* kLogSoftmaxBackward =
    "log_softmax_backward(Tensor grad, Tensor output) -> Tensor";

// Small softmaxes, sums and losses never reach the tuner, so their examples have a fixed extent.
const std::array kOpened{
    Opened({.op = mm_op, .entry = "aten::mm", .example = "[m,k] [k,n]", .arguments = product}),
    Opened(
        {.op = bmm_op, .entry = "aten::bmm", .example = "[3,m,k] [3,k,n]", .arguments = product}),
    Opened({.op = addmm_op,
            .entry = "aten::addmm",
            .example = "[n] [m,k] [k,n]",
            .arguments = product_with_addend}),
    Opened({.op = baddbmm_op,
            .entry = "aten::baddbmm",
            .example = "[3,m,n] [3,m,k] [3,k,n]",
            .arguments = product_with_addend}),
    Opened({.op = softmax_op,
            .entry = "aten::_softmax",
            .example = "[16,m,n] -1 false",
            .arguments = softmax}),
    Opened({.op = log_softmax_op,
            .entry = "aten::_log_softmax",
            .example = "[16,m,n] -1 false",
            .arguments = softmax}),
    Opened({.op = softmax_backward_op,
            .entry = "aten::_softmax",
            .schema = kSoftmaxBackward,
            .example = "[16,m,n] -1 false",
            .is_open = keeps_dtype,
            .arguments = softmax_backward}),
    Opened({.op = log_softmax_backward_op,
            .entry = "aten::_log_softmax",
            .schema = kLogSoftmaxBackward,
            .example = "[16,m,n] -1 false",
            .is_open = keeps_dtype,
            .arguments = softmax_backward}),
    Opened({.op = sum_op,
            .entry = "aten::sum.dim_IntList",
            .schema = "sum(Tensor x, int[] dims, bool keepdim) -> Tensor",
            .example = "[16,m,n] (0,1)",
            .is_open = does_not_widen,
            .arguments = reduction}),
    Opened({.op = mean_op,
            .entry = "aten::mean.dim",
            .schema = "mean(Tensor x, int[] dims, bool keepdim) -> Tensor",
            .example = "[16,m,n] (2)",
            .is_open = does_not_widen,
            .arguments = reduction}),
    Opened({.op = layer_norm_op,
            .entry = "aten::native_layer_norm",
            .example = "[m,n] (n) [n] [n] 1e-5",
            .arguments = layer_norm}),
    Opened({.op = layer_norm_backward_op,
            .entry = "aten::native_layer_norm",
            .schema = "layer_norm_backward(Tensor grad, Tensor x, int[] normalized_shape, "
                      "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[] output_mask) "
                      "-> (Tensor?, Tensor?, Tensor?)",
            .example = "[m,n] (n) [n] [n] 1e-5",
            .arguments = layer_norm_backward}),
    Opened({.op = rms_norm_op,
            .entry = "aten::_fused_rms_norm",
            .example = "[m,n] (n) [n] 1e-5",
            .arguments = rms_norm}),
    Opened({.op = rms_norm_backward_op,
            .entry = "aten::_fused_rms_norm",
            .schema = "rms_norm_backward(Tensor grad, Tensor x, int[] normalized_shape, "
                      "Tensor rstd, Tensor? weight, bool[] output_mask) -> (Tensor?, Tensor?)",
            .example = "[m,n] (n) [n] 1e-5",
            .arguments = rms_norm_backward}),
    Opened({.op = cross_entropy_op,
            .entry = "aten::cross_entropy_loss",
            .example = "[m,n] i64[m]",
            .records_graph = true,
            .is_open = is_without_autocast,
            .arguments = cross_entropy}),
    Opened({.op = attention_op,
            .entry = "aten::scaled_dot_product_attention",
            .example = "[2,4,m,64] [2,4,n,64] [2,4,n,64]",
            .records_graph = true,
            .is_open = is_without_dropout,
            .arguments = attention}),
    Opened({.op = convolution_op,
            .entry = "aten::conv2d",
            .schema = "convolution(Tensor x, Tensor weight, Tensor? bias, int[] stride, "
                      "int[] padding, int[] dilation, int groups) -> Tensor",
            .example = "[2,m,14,14] [n,m,3,3]",
            .arguments = convolution}),
    Opened({.op = embedding_backward_op,
            .entry = "aten::embedding",
            .schema = "embedding_backward(Tensor grad, Tensor indices, int rows, int padding_row) "
                      "-> Tensor",
            .example = "[m,n] i64[4099]",
            .arguments = embedding_backward})};

}  // namespace
}  // namespace simmer::runtime
