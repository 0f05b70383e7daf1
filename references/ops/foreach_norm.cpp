// The Euclidean norm of each tensor of a list, as gradient clipping takes it. A call's inputs are
// the list. A case has one tensor, and says into how many parts a trial is to cut it.

#include <algorithm>
#include <array>
#include <optional>

#include "references/core/aten.h"
#include "references/support/whole_lists.h"

namespace simmer::foreach_norm {
namespace {

using at::Tensor;
using Stock = aten::_foreach_norm_Scalar;

class ForeachNorm final : public Op {
 public:
  enum Probes : std::uint8_t { kNormal, kTiny, kHuge, kNonFinite };

  using Op::Op;

  bool accepts(const Case& c) const override {
    return is_functional(c) && is_training_dtype(c.inputs[0].dtype) &&
           c.inputs[0].is_contiguous() && size_of(c).can_be_cut();
  }

  std::string class_of(const Case& c) const override {
    return std::string(dtype_name(c.inputs[0].dtype));
  }

  Work work(const Case& c) const override {
    return {2 * static_cast<double>(c.inputs[0].numel()), static_cast<double>(c.inputs[0].bytes())};
  }

  Features features(const Case& c) const override {
    Features features = size_of(c).features();
    features.push_back(static_cast<float>(c.inputs[0].element_size() == 2));
    return features;
  }

  Outputs exercise(const Call& call, Run run) const override {
    const std::vector<Tensor> parts = whole_lists::cut(*call.inputs[0], call.attributes[0]);
    return run({whole_lists::addresses_of({parts}), {}, call.attributes, {}});
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const bool is_half = c.inputs[0].dtype == at::kHalf;
    // The squares are subnormal or about to overflow, or in fp16 the elements and norms are.
    const std::array deviations{1.0, is_half ? 0x1p-20 : 0x1p-68, is_half ? 0x1p7 : 0x1p55, 1.0};
    const Tensor elements = operands.inputs[0].view(-1).normal_(0, deviations.at(probe), random);
    if (probe == kNonFinite) {
      elements.select(0, 0).fill_(-kInfinity);
      elements.select(0, -1).fill_(kNotANumber);
    }
  }

  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    std::vector<Truth> truths;
    for (const Tensor& part : whole_lists::cut(operands.inputs[0], c.attributes[0])) {
      truths.push_back({part.square().sum().sqrt()});
    }
    return truths;
  }

 private:
  static whole_lists::Size size_of(const Case& c) { return {c.inputs[0].numel(), c.attributes[0]}; }
};

/// False if stock must serve the list.
bool serve(const Op& op, at::TensorList list, Outputs& norms) {
  if (!whole_lists::are_alike({list}) || !is_training_dtype(list[0].scalar_type())) {
    return false;
  }
  const auto size = whole_lists::Size::of(list);
  const auto [elements, tensors] = size.representative();
  const Case c{.op = &op,
               .device = list[0].device(),
               .inputs = {TensorSpec::contiguous(list[0].scalar_type(), {elements})},
               .attributes = {tensors}};
  return size.elements > 0 &&
         whole_lists::route(c, static_cast<double>(size.elements) / static_cast<double>(elements),
                            {whole_lists::addresses_of({list}), {}, c.attributes, {}}, norms);
}

class NormOverload final : public detail::AtenOverloadBase {
 public:
  NormOverload()
      : AtenOverloadBase(Stock::name, Stock::overload_name, std::vector(kArity<Stock>, true),
                         role::Writes::kNever, {}) {}

  /// No trial could check a user's implementation on the job's own list.
  bool is_open(const Case& /*c*/) const override { return false; }
  Arguments arguments(const Call& /*call*/) const override { return {}; }

  Outputs call(const Call& call) const override {
    std::vector<Tensor> list(call.inputs.size());
    std::ranges::transform(call.inputs, list.begin(), [](const Tensor* input) { return *input; });
    std::vector<Tensor> norms = Stock::call(list, 2, std::nullopt);
    return {std::make_move_iterator(norms.begin()), std::make_move_iterator(norms.end())};
  }

  bool is_overridden(c10::DispatchKey backend) const override {
    return simmer::is_overridden<Stock>(backend);
  }

  c10::KernelFunction hook(const Op& op) const override {
    return c10::KernelFunction::makeFromUnboxedLambda(
        [&op](c10::DispatchKeySet keys, at::TensorList list, const at::Scalar& order,
              std::optional<at::ScalarType> dtype) -> std::vector<Tensor> {
          keys = below_hook(keys);
          Outputs norms;
          if (const c10::DispatchKey backend = backend_of(keys);
              backend == c10::DispatchKey::CUDA && router.wants(backend) && !dtype &&
              role::real_of(order, 2) == 2 && !simmer::is_overridden<Stock>(backend) &&
              serve(op, list, norms)) {
            return {std::make_move_iterator(norms.begin()), std::make_move_iterator(norms.end())};
          }
          return Stock::redispatch(keys, list, order, dtype);
        });
  }
};

const Op& kForeachNorm = declare<ForeachNorm>(
    {.name = "foreach_norm",
     .inputs = 1,
     .attributes = {"tensors"},
     .overloads = {std::make_shared<NormOverload>()},
     .is_representative = true,
     .probes = {{"normal data"}, {"tiny values"}, {"huge values"}, {"NaN and infinity"}},
     .typical = "[m,n] tensors=24"});

}  // namespace
}  // namespace simmer::foreach_norm
