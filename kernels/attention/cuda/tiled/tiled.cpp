// Attention with a mask or a bias by Simmer's own kernels, which skip the tiles that the mask
// hides, and drop out what the math backend would.

#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "kernels/attention/cuda/tiled/by_math.h"
#include "kernels/attention/cuda/tiled/passes.h"
#include "kernels/cuda/wgmma/instruction.h"
#include "references/ops/attention_dropout.h"

namespace simmer::kernels::tiled {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Passes a gradient on that depends on other tensors, and raises as stock's fused backends do if
/// it is differentiated.
struct FirstDerivative : torch::autograd::Function<FirstDerivative> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& gradient,
                        at::TensorList /*sources*/) {
    return gradient.variable_data();
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& /*incoming*/) {
    TORCH_CHECK(false, "derivative for the backward pass of fused attention is not implemented");
  }
};

struct TiledAttention : torch::autograd::Function<TiledAttention> {
  /// Compiled autograd can keep only plain values.
  using Integers = std::array<std::int64_t, sizeof(Passes) / sizeof(std::int64_t)>;

  struct Request {
    const Passes& passes;
    const Call& call;
    Memory& memory;
  };

  static Tensor forward(AutogradContext* context, const Tensor& /*query*/, const Tensor& /*key*/,
                        const Tensor& /*value*/, const Tensor& /*mask*/, const Request* request) {
    const auto& [passes, call, memory] = *request;
    Passes::Forward out = passes.forward(call, memory, true);
    context->save_for_backward(std::move(out.saved));
    context->set_materialize_grads(false);
    context->saved_data["passes"] = c10::IntArrayRef(std::bit_cast<Integers>(passes));
    context->saved_data["scale"] = call.scalars[Attention::kScale];
    context->saved_data["rate"] = dropout_rate(call.scalars);
    return out.result;
  }

  static variable_list backward(AutogradContext* context, const variable_list& incoming) {
    constexpr int kArguments = 5;
    variable_list outgoing =
        incoming.front().defined() ? gradients_of(context, incoming.front()) : variable_list();
    outgoing.resize(kArguments);
    return outgoing;
  }

  static variable_list gradients_of(AutogradContext* context, const Tensor& incoming) {
    Integers integers{};
    std::ranges::copy(context->saved_data["passes"].toIntVector(), integers.begin());
    const auto passes = std::bit_cast<Passes>(integers);
    const Passes::Scalars scalars{context->saved_data["scale"].toDouble(),
                                  context->saved_data["rate"].toDouble()};
    const variable_list saved = context->get_saved_variables();
    const std::array is_wanted{context->needs_input_grad(0), context->needs_input_grad(1),
                               context->needs_input_grad(2), context->needs_input_grad(3)};
    const bool makes_graph = c10::GradMode::is_enabled();
    if (!is_plain_on_gpu(incoming) || (makes_graph && passes.variant.stands_in_for_math != 0)) {
      return gradients_by_math(passes, saved, incoming, scalars, is_wanted);
    }
    variable_list gradients = passes.backward(saved, incoming, scalars, is_wanted.back());
    for (Tensor& gradient : gradients) {
      if (makes_graph && gradient.defined()) {
        gradient = FirstDerivative::apply(gradient, at::TensorList{saved[kResult], incoming});
      }
    }
    return gradients;
  }
};

class TiledPlan final : public Plan {
 public:
  explicit TiledPlan(const Passes& passes) : passes_(passes) {}

  Outputs run(const Call& call, Memory& memory) const override {
    if (!c10::GradMode::is_enabled() || std::ranges::none_of(call.inputs, &Tensor::requires_grad)) {
      return {passes_.forward(call, memory, false).result};
    }
    const TiledAttention::Request request{passes_, call, memory};
    return {TiledAttention::apply(*call.inputs[Attention::kQuery], *call.inputs[Attention::kKey],
                                  *call.inputs[Attention::kValue], *call.inputs[Attention::kMask],
                                  &request)};
  }

 private:
  Passes passes_;
};

bool has_suitable_sizes(const Attention& attention) {
  constexpr std::int64_t kMostBlocks = 65535;
  return attention.width == attention.value_width &&
         (attention.width <= 128 || attention.width == 256) &&
         attention.width % Attention::kChunk == 0 &&
         std::max(attention.batch, attention.heads) <= kMostBlocks &&
         std::max(attention.queries, attention.keys) <=
             std::int64_t{::tiled::kMostTiles} * ::tiled::kSide &&
         std::ranges::all_of(std::span(attention.inputs).first(3), [](const TensorSpec& spec) {
           return spec.numel() <= std::numeric_limits<std::int32_t>::max();
         });
}

/// Stock's dropout spreads the weights over its threads in another way unless they are in fp32 and
/// come in fours.
bool can_draw_stocks_mask(const Case& c, const Attention& attention) {
  const std::int64_t weights =
      attention.batch * attention.heads * attention.queries * attention.keys;
  return attention.stock == Attention::Backend::math &&
         (c.attributes[Attention::kMathMode] & Attention::kReducedMode) == 0 && weights % 4 == 0 &&
         weights <= std::numeric_limits<std::int32_t>::max();
}

bool fits(const Attention& attention, const Target& gpu) {
  constexpr int kAmpere = 80;
  constexpr int kStaticAndReservedBytes = 4096;
  const Variant variant = Variant::of(attention, false);
  return gpu.capability >= kAmpere &&
         std::ranges::all_of(Variant::entries_of(attention), [&](Variant::Entry entry) {
           return variant.shared_bytes(entry) + kStaticAndReservedBytes <= gpu.shared_bytes;
         });
}

/// `wgmma`: whether it multiplies with Hopper's instruction, or with that of all GPUs.
class Tiled final : public JitImplementation {
 public:
  Tiled() : JitImplementation(__FILE__, {.name = "tiled", .compiles = true, .skips_work = true}) {}

  // A user who has switched a backend off is choosing among torch's own.
  bool supports(const Case& c) const override {
    const Attention attention(c);
    return attention.is_masked() && attention.dtype != at::kFloat && attention.disabled == 0 &&
           has_suitable_sizes(attention) &&
           (!attention.dropout || can_draw_stocks_mask(c, attention)) &&
           fits(attention, target_of(c.device));
  }

  std::vector<Configuration> configurations(const Case& c) const override {
    return {{{"wgmma", wgmma::runs_on(c.device)}}};
  }

  Program program(const Case& c, const Configuration& configuration) const override {
    const bool uses_wgmma = configuration == Configuration{{"wgmma", 1}};
    if (uses_wgmma ? !wgmma::runs_on(c.device) : configuration != Configuration{{"wgmma", 0}}) {
      return {};
    }
    const Attention attention(c);
    const Passes passes = Passes::of(attention, Variant::of(attention, uses_wgmma));
    std::vector<KernelSource> sources;
    for (const Variant::Entry entry : Variant::entries_of(attention)) {
      sources.push_back(passes.variant.source(entry));
    }
    return {std::move(sources),
            [passes](const Kernels& /*kernels*/) { return std::make_unique<TiledPlan>(passes); }};
  }

  Features features(const Case& c, const Configuration& configuration) const override {
    return {static_cast<float>(configuration.get("wgmma")),
            static_cast<float>(Attention(c).may_have_empty_blocks())};
  }
};

const Registered<Tiled> kTiled({"scaled_dot_product_attention"});

}  // namespace
}  // namespace simmer::kernels::tiled
