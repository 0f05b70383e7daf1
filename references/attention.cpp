#include "references/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/attention_truth.h"

namespace simmer {
namespace {

using Backend = Attention::Backend;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kLargestOffset = std::numeric_limits<std::int32_t>::max();

constexpr const char* kNormal = "normal data";
constexpr const char* kHiddenRow = "a hidden row";
constexpr const char* kLowestRow = "a row of the lowest number";
constexpr const char* kNan = "NaN";

std::int64_t whole_chunks(std::int64_t width) {
  return (width + Attention::kChunk - 1) / Attention::kChunk * Attention::kChunk;
}

/// What models commonly hide a score with, instead of -∞.
double lowest_of(at::ScalarType dtype) {
  if (dtype == at::kHalf) {
    return std::numeric_limits<at::Half>::lowest();
  }
  if (dtype == at::kBFloat16) {
    return std::numeric_limits<at::BFloat16>::lowest();
  }
  return std::numeric_limits<float>::lowest();
}

/// A trial's incoming gradient is its query, repeated to the result's width: that costs no time,
/// and is the same for stock, a candidate and any piece of the reference.
at::Tensor cotangent_of(const at::Tensor& query, std::int64_t width) {
  if (query.size(-1) == width) {
    return query.is_non_overlapping_and_dense() ? query : query.clone();
  }
  return query.repeat({1, 1, 1, (width / query.size(-1)) + 1}).narrow(-1, 0, width).contiguous();
}

bool accepts_mask(const Attention& attention) {
  const TensorSpec& mask = attention.inputs[Attention::kMask];
  if (!mask.defined()) {
    return attention.gradients != 4;
  }
  const bool is_bias = mask.dtype == attention.dtype;
  // A reentrant checkpoint's first pass cannot tell that a bias will need a gradient, so its two
  // passes are different cases. With dropout they must run the same backend, as they do on stock
  // unless stock begins with cuDNN.
  if (is_bias && attention.dropout && attention.stock != Backend::cudnn_attention) {
    return false;
  }
  return (is_bias || (mask.dtype == at::kBool && attention.gradients != 4)) && !attention.causal &&
         mask.dim() >= 2 && mask.sizes.back() == attention.keys &&
         at::is_expandable_to(
             mask.sizes, {attention.batch, attention.heads, attention.queries, attention.keys});
}

std::string layout_text(const TensorSpec& spec) {
  std::string text =
      spec.strides[Attention::kHeads] < spec.strides[Attention::kTokens] ? " tokens" : " heads";
  text += spec.strides[Attention::kBatch] < spec.strides[Attention::kTokens] ? "-first" : "";
  text += Attention::has_aligned_rows(spec) ? "" : "-ragged";
  return text + (spec.may_overlap_itself() ? "-shared" : "");
}

std::string mask_text(const Attention& attention) {
  const TensorSpec& mask = attention.inputs[Attention::kMask];
  std::string text = mask.dtype == at::kBool ? " mask" : " bias";
  for (const int dim : {Attention::kBatch, Attention::kHeads, Attention::kTokens}) {
    text += attention.mask_size(dim) == 1 ? '1' : 'n';
  }
  // A boolean mask is always converted into aligned memory.
  return text + (mask.dtype == at::kBool || Attention::has_aligned_rows(mask) ? "" : "-ragged");
}

class AttentionOp final : public Op {
 public:
  AttentionOp()
      : Op("scaled_dot_product_attention",
           {"causal", "dropout", "gradients", "stock", "disabled", "math_mode"}) {}

  std::string family() const override { return "attention"; }

  bool accepts(const Case& c) const override {
    const auto is_operand = [&](const TensorSpec& spec) {
      return spec.dtype == c.inputs[0].dtype && spec.dim() == 4 && spec.sizes.back() > 1 &&
             spec.sizes.front() == c.inputs[0].sizes.front() && spec.span() <= kLargestOffset;
    };
    if (c.inputs.size() != 4 || !c.destinations.empty() ||
        !std::ranges::all_of(std::span(c.inputs).first(3), is_operand)) {
      return false;
    }
    const Attention attention(c);
    const auto& [query, key, value, mask] = attention.inputs;
    return (query.dtype == at::kFloat || query.dtype == at::kBFloat16 ||
            query.dtype == at::kHalf) &&
           !query.may_overlap_itself() && key.sizes.back() == attention.width &&
           value.sizes[Attention::kHeads] == attention.key_heads &&
           value.sizes[Attention::kTokens] == attention.keys &&
           attention.heads % attention.key_heads == 0 && attention.stock >= Backend::math &&
           attention.stock <= Backend::cudnn_attention &&
           (attention.gradients == 0 || attention.gradients == 3 || attention.gradients == 4) &&
           accepts_mask(attention);
  }

  // stock() does not depend on the backends' flags, which jobs switch around single calls. Anomaly
  // detection would call into Python from a trial's graph.
  bool settings_hold(const Case& c) const override {
    return c.attributes[Attention::kMathMode] == Attention::math_mode() &&
           !torch::autograd::AnomalyMode::is_enabled();
  }

  // Every backend takes ragged lengths in its stride, and jobs change them from step to step.
  std::string class_of(const Case& c) const override {
    const Attention attention(c);
    std::string text = std::string(dtype_name(attention.dtype)) + " " +
                       std::to_string(attention.width) + "/" +
                       std::to_string(attention.value_width);
    for (const TensorSpec& spec : std::span(c.inputs).first(3)) {
      text += layout_text(spec);
    }
    text += attention.is_masked() ? mask_text(attention) : "";
    text += attention.is_grouped() ? " grouped" : "";
    text += attention.causal && attention.queries != attention.keys ? " oblong" : "";
    text += attention.queries == 1 ? " one-query" : "";
    text += attention.keys == 1 ? " one-key" : "";
    text += scores(attention) > kLargestOffset ? " huge" : "";
    for (const std::int64_t attribute : c.attributes) {
      text += " " + std::to_string(attribute);
    }
    return text;
  }

  Work work(const Case& c) const override {
    const Attention attention(c);
    const bool trains = attention.gradients > 0;
    auto elements = static_cast<double>(attention.inputs[Attention::kQuery].numel());
    for (const TensorSpec& input : c.inputs) {
      elements += input.defined() ? static_cast<double>(std::min(input.numel(), input.span())) : 0;
    }
    const double forward = (attention.causal ? 1 : 2) * scores(attention) *
                           static_cast<double>(attention.width + attention.value_width);
    // The backward pass has five products to the forward pass's two.
    return {forward * (trains ? 3.5 : 1),
            elements * static_cast<double>(c.inputs[0].element_size()) * (trains ? 3 : 1),
            attention.dtype != at::kFloat};
  }

  Features features(const Case& c) const override {
    const Attention attention(c);
    const auto scale = [](std::int64_t extent, float typical) {
      return (std::log2(static_cast<float>(extent)) - typical) / 4;
    };
    return {scale(attention.queries, 9),
            scale(attention.keys, 9),
            scale(attention.batch * attention.heads, 8),
            scale(attention.width, 6),
            scale(attention.heads / attention.key_heads, 0),
            static_cast<float>(attention.causal),
            static_cast<float>(attention.is_masked()),
            static_cast<float>(attention.gradients > 0),
            static_cast<float>(attention.stock == Backend::math),
            static_cast<float>(attention.stock == Backend::efficient_attention),
            static_cast<float>(attention.stock == Backend::flash_attention),
            static_cast<float>(c.inputs.front().element_size() == 4)};
  }

  /// The steps of torch's composite, with the backend that it picked for the case.
  Outputs stock(const Call& call) const override {
    const Attention attention(Case::of(*this, call));
    AttentionArguments arguments(call);
    auto& mask = arguments.mask;
    if (mask && mask->scalar_type() == at::kBool) {
      mask = at::full(mask->sizes(), attention.hidden_score(), arguments.query.options())
                 .masked_fill_(*mask, 0);
    }
    if (mask && attention.stock == Backend::efficient_attention &&
        !Attention::has_aligned_rows(TensorSpec::of(*mask))) {
      mask = with_aligned_rows(*mask);
    }
    if (attention.stock != Backend::flash_attention || attention.width % Attention::kChunk == 0) {
      return {arguments.attend(attention.stock)};
    }
    for (at::Tensor* operand : {&arguments.query, &arguments.key, &arguments.value}) {
      *operand = widened(*operand, whole_chunks(attention.width));
    }
    return {arguments.attend(attention.stock).narrow(-1, 0, attention.width)};
  }

  Outputs exercise(const Call& call, Run run) const override {
    Operands operands;
    operands.attributes.assign(call.attributes.begin(), call.attributes.end());
    // Dropout would draw from the job's generator.
    operands.scalars = {call.scalars[Attention::kScale], 0};
    std::vector<at::Tensor> leaves;
    for (const at::Tensor* input : call.inputs) {
      const bool is_leaf = std::ssize(leaves) < call.attributes[Attention::kGradients];
      operands.inputs.push_back(is_leaf ? leaves.emplace_back(input->detach().requires_grad_())
                                        : *input);
    }
    const c10::AutoGradMode with_graph(true);
    const at::Tensor result = run(operands.call()).front();
    Outputs results{result.detach()};
    if (!leaves.empty()) {
      const auto gradients = torch::autograd::grad(
          {result}, leaves, {cotangent_of(*call.inputs[Attention::kQuery], result.size(-1))});
      results.append(gradients.begin(), gradients.end());
    }
    if (leaves.size() > Attention::kMask) {
      results.back() = results.back().contiguous();  // stock's may be a slice of a padded one
    }
    return results;
  }

  std::vector<Probe> probes(const Case& c) const override {
    const Attention attention(c);
    std::vector<Probe> probes{{kNormal}};
    if (attention.is_masked()) {
      probes.push_back({kHiddenRow});
    }
    // Whether a NaN reaches keys that its query cannot see depends on each backend's tiles.
    if (!attention.causal || attention.queries >= attention.keys) {
      probes.push_back({kNan});
    }
    if (attention.inputs[Attention::kMask].dtype == attention.dtype) {
      probes.push_back({kLowestRow});
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Attention attention(c);
    const std::string kind = probes(c).at(probe).name;
    for (const at::Tensor& operand : std::span(operands.inputs).first(3)) {
      writable(operand).normal_(0, 1, random);
    }
    if (kind == kNan) {
      operands.inputs[Attention::kQuery][-1][-1][-1][0].fill_(std::nan(""));
    }
    if (attention.is_masked()) {
      const at::Tensor mask = writable(operands.inputs[Attention::kMask]);
      const bool is_bias = mask.is_floating_point();
      is_bias ? mask.normal_(0, 1, random) : mask.bernoulli_(0.75, random);
      mask.select(-1, 0).fill_(1);
      if (kind == kHiddenRow) {
        mask.select(-2, -1).fill_(is_bias ? -kInfinity : 0);
      } else if (kind == kLowestRow) {
        mask.select(-2, -1).fill_(lowest_of(attention.dtype));
      }
    }
    // Not the default, so that ignoring it shows.
    operands.scalars = {0.875 / std::sqrt(static_cast<double>(attention.width)), 0};
  }

  std::vector<Axis> axes(const Case& c) const override {
    const Attention attention(c);
    const bool mask_has_gradient = attention.gradients > Attention::kMask;
    std::vector<Axis> axes;
    for (const int dim : {Attention::kBatch, Attention::kHeads}) {
      const bool is_shared = attention.mask_size(dim) == 1;
      const int in_mask = is_shared ? Axis::kAbsent : dim + c.inputs[Attention::kMask].dim() - 4;
      if (!(mask_has_gradient && is_shared)) {  // else its gradient is a sum along the dimension
        axes.push_back({c.inputs[Attention::kKey].sizes[dim],
                        {dim, dim, dim, in_mask},
                        {dim, dim, dim, dim, in_mask}});
      }
    }
    return axes;
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Attention attention(c);
    return attention_truth(attention, operands,
                           cotangent_of(operands.inputs[Attention::kQuery], attention.value_width));
  }

 private:
  static double scores(const Attention& attention) {
    return static_cast<double>(attention.batch * attention.heads * attention.queries) *
           static_cast<double>(attention.keys);
  }
};

}  // namespace

const Op& attention_op() {
  static const auto* const op = new AttentionOp;
  return *op;
}

AttentionArguments::AttentionArguments(const Call& call)
    : query(*call.inputs[Attention::kQuery]),
      key(*call.inputs[Attention::kKey]),
      value(*call.inputs[Attention::kValue]),
      causal(call.attributes[Attention::kCausal] != 0),
      scale(call.scalars[Attention::kScale]),
      dropout(call.scalars[Attention::kDropoutRate]) {
  if (call.inputs[Attention::kMask]->defined()) {
    mask = *call.inputs[Attention::kMask];
  }
}

at::Tensor AttentionArguments::attend(Backend backend) const {
  const bool trains =
      c10::GradMode::is_enabled() && (query.requires_grad() || key.requires_grad() ||
                                      value.requires_grad() || (mask && mask->requires_grad()));
  switch (backend) {
    case Backend::cudnn_attention:
      return std::get<0>(at::_scaled_dot_product_cudnn_attention(query, key, value, mask, trains,
                                                                 dropout, causal, false, scale));
    case Backend::flash_attention:
      return std::get<0>(at::_scaled_dot_product_flash_attention(query, key, value, dropout, causal,
                                                                 false, scale));
    case Backend::efficient_attention: {
      std::optional<at::Tensor> bias;
      if (mask) {
        bias = mask->expand({query.size(0), query.size(1), query.size(2), key.size(2)});
      }
      return std::get<0>(at::_scaled_dot_product_efficient_attention(
          query, key, value, bias, trains, dropout, causal, scale));
    }
    default:
      return std::get<0>(at::_scaled_dot_product_attention_math(query, key, value, mask, dropout,
                                                                causal, std::nullopt, scale, true));
  }
}

at::Tensor widened(const at::Tensor& tensor, std::int64_t width) {
  const at::Tensor copy = at::constant_pad_nd(tensor, {0, width - tensor.size(-1)});
  return copy.stride(-1) == 1 ? copy : copy.contiguous();
}

at::Tensor with_aligned_rows(const at::Tensor& tensor) {
  return widened(tensor, whole_chunks(tensor.size(-1))).narrow(-1, 0, tensor.size(-1));
}

}  // namespace simmer
