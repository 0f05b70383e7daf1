#include "references/ops/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "references/core/aten.h"
#include "references/ops/attention_dropout.h"
#include "references/ops/attention_truth.h"
#include "references/support/gradients.h"

namespace simmer {
namespace {

using Backend = Attention::Backend;

constexpr std::int64_t kLargestOffset = std::numeric_limits<std::int32_t>::max();

constexpr const char* kNormal = "normal data";
constexpr const char* kDocuments = "packed documents";
constexpr const char* kHiddenRow = "a hidden row";
constexpr const char* kLowestRow = "a row of the lowest number";
constexpr const char* kNan = "NaN";
constexpr const char* kExtremeScores = "extreme scores and a transposed gradient";
constexpr const char* kSlicedGradient = "a sliced gradient";
constexpr const char* kBroadcastGradient = "a broadcast gradient";

/// The layouts in which a trial's gradient comes in.
enum class Incoming : std::uint8_t { kAsQuery, kTransposed, kSliced, kBroadcast };

Incoming incoming_of(std::span<const double> scalars) {
  return scalars.size() > Attention::kIncoming
             ? static_cast<Incoming>(static_cast<int>(scalars[Attention::kIncoming]))
             : Incoming::kAsQuery;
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

/// A trial's incoming gradient is made of its query, repeated to the result's width: that costs no
/// time, and is the same for stock, a candidate and any piece of the reference.
at::Tensor cotangent_of(const at::Tensor& query, std::int64_t width, Incoming layout) {
  const at::Tensor values =
      query.size(-1) == width
          ? query
          : query.repeat({1, 1, 1, (width / query.size(-1)) + 1}).narrow(-1, 0, width);
  if (layout == Incoming::kAsQuery) {
    return values.is_non_overlapping_and_dense() ? values : values.clone();
  }
  c10::DimVector sizes(values.sizes());
  if (layout == Incoming::kTransposed) {
    const at::Tensor small = values.clamp(-2, 2);  // it comes with the queries of extreme scores
    return small.is_contiguous() ? with_strides(small, Attention::tokens_first_strides(sizes))
                                 : small.contiguous();
  }
  // Zeros, around which a read with other strides finds NaN.
  sizes.back() += Attention::kChunk;
  const at::Tensor memory = at::full(sizes, std::nan(""), values.options());
  return layout == Incoming::kSliced ? memory.narrow(-1, 0, width).zero_()
                                     : memory.as_strided({}, {}).zero_().expand_as(values);
}

/// Moves the scores beyond the range of exp() in fp32, down and up for alternate queries, through
/// columns in which the keys are all alike. Those are small, or they would magnify the rounding
/// errors of the query's gradient, and many, or a few elements would decide the key's errors.
void shift_scores(const Attention& attention, const Operands& operands, at::Generator& random) {
  constexpr double kShift = 160;
  constexpr double kKey = 0.25;
  const std::int64_t count = attention.width / 2;
  const at::Tensor columns = operands.inputs[Attention::kQuery].slice(-1, 0, count);
  const double mean =
      kShift / (operands.scalars[Attention::kScale] * kKey * static_cast<double>(count));
  const double spread = std::min(2.0, std::sqrt(static_cast<double>(count)) / 3);
  columns.normal_(mean, spread * mean, random);
  // Where stock itself would give NaN, there would be no error to measure a candidate's against.
  if (attention.stock != Backend::cudnn_attention || !attention.has_unmasked_padding_in_cudnn()) {
    const int dim = attention.queries > 1 ? Attention::kTokens : Attention::kHeads;
    columns.slice(dim, 0, std::nullopt, 2).neg_();
  }
  writable(operands.inputs[Attention::kKey]).slice(-1, 0, count).fill_(kKey);
}

/// For a mask of these sizes, the scores that causal attention within documents hides. Each matrix
/// has documents of a length of its own, about a quarter of its keys.
at::Tensor outside_documents(const at::Tensor& mask, at::Generator& random) {
  const auto options = mask.options().dtype(at::kFloat);
  const auto keys = static_cast<double>(mask.size(-1));
  c10::DimVector matrices(mask.sizes());
  matrices.end()[-1] = matrices.end()[-2] = 1;
  const at::Tensor length = at::empty(matrices, options).uniform_(0.2 * keys, 0.35 * keys, random);
  const at::Tensor key = at::arange(mask.size(-1), options);
  const at::Tensor last = at::arange(mask.size(-2), options)
                              .mul_(keys / static_cast<double>(mask.size(-2)))
                              .floor_()
                              .unsqueeze(-1);
  const at::Tensor first = last.div(length).floor_().mul_(length).floor_().minimum(last);
  return key.lt(first).logical_or_(key.gt(last));
}

/// The first probe is also timed, so it has empty blocks where the job's mask probably has.
void generate_mask(const Attention& attention, const std::string& kind, const at::Tensor& mask,
                   at::Generator& random) {
  const bool is_bias = mask.is_floating_point();
  const double hidden = is_bias ? lowest_of(attention.dtype) : 0;
  const bool is_plain = kind == kNormal && attention.may_have_empty_blocks();
  if (mask.size(-2) > 1 &&
      (is_plain || kind == kDocuments || kind == kHiddenRow || kind == kLowestRow)) {
    is_bias && !is_plain ? mask.normal_(0, 1, random) : mask.fill_(is_bias ? 0 : 1);
    mask.masked_fill_(outside_documents(mask, random), hidden);
  } else {
    is_bias ? mask.normal_(0, 1, random) : mask.bernoulli_(0.75, random);
    mask.select(-1, 0).fill_(1);
  }
  if (kind == kHiddenRow) {
    mask.select(-2, -1).fill_(is_bias ? -kInfinity : 0);
  } else if (kind == kLowestRow) {
    mask.select(-2, -1).fill_(hidden);
  } else if (kind == kNan) {
    mask.select(-2, -1).fill_(1);  // a NaN need not reach the keys of an empty block
  }
}

bool accepts_mask(const Attention& attention) {
  const TensorSpec& mask = attention.inputs[Attention::kMask];
  if (!mask.defined()) {
    return attention.gradients != 4;
  }
  const bool is_bias = mask.dtype == attention.dtype;
  return (is_bias || (mask.dtype == at::kBool && attention.gradients != 4)) && !attention.causal &&
         mask.dim() >= 2 && mask.span() <= kLargestOffset && mask.sizes.back() == attention.keys &&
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

/// By the math backend.
at::Tensor attend_with_dropout(const AttentionArguments& arguments, double rate) {
  if (TrialDropout::active()) {
    return attend_in_steps(
        arguments, [&](const at::Tensor& weights) { return dropped_out_in_trial(weights, rate); });
  }
  const auto& [query, key, value, mask, causal, scale] = arguments;
  return std::get<0>(at::_scaled_dot_product_attention_math(query, key, value, mask, rate, causal,
                                                            std::nullopt, scale, true));
}

class AttentionOp final : public Op {
 public:
  using Op::Op;

  bool accepts(const Case& c) const override {
    const auto is_operand = [&](const TensorSpec& spec) {
      return spec.dtype == c.inputs[0].dtype && spec.dim() == 4 && spec.sizes.back() > 1 &&
             spec.sizes.front() == c.inputs[0].sizes.front() && spec.span() <= kLargestOffset;
    };
    if (!is_functional(c) || !std::ranges::all_of(std::span(c.inputs).first(3), is_operand)) {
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
           c.attributes[Attention::kMathMode] < Attention::kUnknownMode && accepts_mask(attention);
  }

  // stock() does not depend on the backends' flags, which jobs switch around single calls. Anomaly
  // detection would call into Python from a trial's graph.
  bool settings_hold(const Case& c) const override {
    return c.attributes[Attention::kMathMode] == Attention::math_mode() &&
           !Attention::has_overridden_backend() && !torch::autograd::AnomalyMode::is_enabled();
  }

  void apply_settings(const Case& c) const override {
    const Attention attention(c);
    at::Context& context = at::globalContext();
    context.setSDPUseMath(attention.allows(Backend::math));
    context.setSDPUseFlash(attention.allows(Backend::flash_attention));
    context.setSDPUseMemEfficient(attention.allows(Backend::efficient_attention));
    context.setSDPUseCuDNN(attention.allows(Backend::cudnn_attention));
    context.setAllowTF32CuBLAS((c.attributes[Attention::kMathMode] & 1) != 0);
    context.setAllowFP16BF16ReductionMathSDP((c.attributes[Attention::kMathMode] & 2) != 0);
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
            static_cast<float>(c.inputs.front().element_size() == 4),
            static_cast<float>(attention.dropout),
            static_cast<float>(attention.gradients > Attention::kMask)};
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
    if (const double rate = dropout_rate(call.scalars); rate > 0) {
      return {attend_with_dropout(arguments, rate)};
    }
    if (mask && attention.stock == Backend::efficient_attention &&
        !Attention::has_aligned_rows(TensorSpec::of(*mask))) {
      mask = with_aligned_rows(*mask);
    }
    if (attention.stock != Backend::flash_attention || attention.width % Attention::kChunk == 0) {
      return {arguments.attend(attention.stock)};
    }
    for (at::Tensor* operand : {&arguments.query, &arguments.key, &arguments.value}) {
      *operand = widened(*operand, Attention::whole_chunks(attention.width));
    }
    return {arguments.attend(attention.stock).narrow(-1, 0, attention.width)};
  }

  Outputs exercise(const Call& call, Run run) const override {
    Operands operands;
    operands.attributes.assign(call.attributes.begin(), call.attributes.end());
    operands.scalars = {call.scalars[Attention::kScale], dropout_rate(call.scalars)};
    std::vector<at::Tensor> leaves;
    for (const at::Tensor* input : call.inputs) {
      const bool is_leaf = std::ssize(leaves) < call.attributes[Attention::kGradients];
      operands.inputs.push_back(is_leaf ? leaves.emplace_back(input->detach().requires_grad_())
                                        : *input);
    }
    const c10::AutoGradMode with_graph(true);
    const TrialDropout own_generator;
    const at::Tensor result = run(operands.call()).front();
    Outputs results{result.detach()};
    if (!leaves.empty()) {
      const at::Tensor cotangent =
          cotangent_of(*call.inputs[Attention::kQuery], result.size(-1), incoming_of(call.scalars));
      const auto gradients = gradients_of(result, cotangent, leaves);
      results.append(gradients.begin(), gradients.end());
    }
    if (leaves.size() > Attention::kMask && results.back().defined()) {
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
    if (attention.mask_size(Attention::kTokens) > 1 && !attention.may_have_empty_blocks()) {
      probes.push_back({kDocuments});
    }
    probes.push_back({kExtremeScores});
    if (attention.gradients > 0) {
      probes.insert(probes.end(), {{kSlicedGradient}, {kBroadcastGradient}});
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
      generate_mask(attention, kind, writable(operands.inputs[Attention::kMask]), random);
    }
    // Not the usual ones, so that ignoring them shows.
    operands.scalars = {0.875 / std::sqrt(static_cast<double>(attention.width)),
                        attention.dropout && attention.stock == Backend::math ? 0.15 : 0};
    if (kind == kExtremeScores) {
      shift_scores(attention, operands, random);
      operands.scalars.push_back(static_cast<double>(Incoming::kTransposed));
    } else if (kind == kSlicedGradient || kind == kBroadcastGradient) {
      operands.scalars.push_back(
          static_cast<double>(kind == kSlicedGradient ? Incoming::kSliced : Incoming::kBroadcast));
    }
    // These only ask where NaN goes. Rounding errors would add to the rejections by chance.
    if (kind == kNan || kind == kSlicedGradient || kind == kBroadcastGradient) {
      writable(operands.inputs[Attention::kValue]).zero_();
    }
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
                        {dim, dim, dim, in_mask, dim},
                        {dim, dim, dim, dim, in_mask}});
      }
    }
    return axes;
  }

  /// Which weights dropout keeps.
  std::vector<at::Tensor> totals(const Case& c, const Operands& whole) const override {
    const double rate = dropout_rate(whole.scalars);
    if (rate == 0) {
      return {};
    }
    const Attention attention(c);
    const at::Tensor ones =
        at::ones({attention.batch, attention.heads, attention.queries, attention.keys},
                 at::dtype(at::kFloat).device(c.device));
    return {dropped_out_in_trial(ones, rate).ne(0)};
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const Attention attention(c);
    return attention_truth(attention, operands,
                           cotangent_of(operands.inputs[Attention::kQuery], attention.value_width,
                                        incoming_of(operands.scalars)));
  }

 private:
  static double scores(const Attention& attention) {
    return static_cast<double>(attention.batch * attention.heads * attention.queries) *
           static_cast<double>(attention.keys);
  }
};

/// A user's implementation gets no call with dropout, since it could not draw stock's mask.
struct NoDropout : role::Role {
  static double give(const Call& /*call*/) { return 0; }
  static bool is_open(const Case& c) { return c.attributes[Attention::kDropout] == 0; }
};

struct GroupsHeads : role::Role {
  static bool give(const Call& call) {
    return call.inputs[Attention::kQuery]->size(Attention::kHeads) !=
           call.inputs[Attention::kKey]->size(Attention::kHeads);
  }
};

}  // namespace

const Op& kAttention = declare<AttentionOp>(
    {.name = "scaled_dot_product_attention",
     .family = "attention",
     .inputs = 4,
     .attributes = {"causal", "dropout", "gradients", "stock", "disabled", "math_mode"},
     .overloads =
         {overload<aten::scaled_dot_product_attention, role::Input<0>, role::Input<1>,
                   role::Input<2>, role::Input<3>, NoDropout, role::Flag<Attention::kCausal>,
                   role::Real<Attention::kScale>, GroupsHeads>()},
     .records_graph = true,
     .typical = "[2,4,m,64] [2,4,m,64] [2,4,m,64] none gradients=3 stock=2",
     .example = "[2,4,m,64] [2,4,n,64] [2,4,n,64]",
     .opinfo = {"nn.functional.scaled_dot_product_attention"}});

}  // namespace simmer
