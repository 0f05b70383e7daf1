#include "references/ops/fused_adam.h"

#include <algorithm>
#include <array>
#include <optional>

#include "references/core/aten.h"
#include "references/support/exact_probes.h"
#include "references/support/whole_lists.h"

namespace simmer::fused_adam {
namespace {

using at::Tensor;
using at::TensorList;
using enum AdamCall::List;
using enum AdamCall::Option;
using enum AdamCall::Attribute;
using enum AdamCall::Scalar;

/// A case has one tensor for each list, and as many steps as a trial is to make parts.
class FusedAdam final : public Op {
 public:
  enum Probes : std::uint8_t { kNormal, kSpecial, kAnyBits, kFirstStep, kSkipped };

  using Op::Op;

  bool accepts(const Case& c) const override {
    if (c.inputs.size() != std::size_t{kLists} + kOptions || c.destinations.size() != kSteps) {
      return false;
    }
    const TensorSpec& first = c.inputs[kParameters];
    for (int list = 0; list < kSteps; ++list) {
      if (c.inputs[list] != first || c.destinations[list].alias != list) {
        return false;
      }
    }
    const auto is_option = [](const TensorSpec& spec) {
      return !spec.defined() || (spec.dtype == at::kFloat && spec.numel() == 1);
    };
    return is_training_dtype(first.dtype) && first.is_contiguous() &&
           c.inputs[kSteps].dtype == at::kFloat && c.inputs[kSteps].is_contiguous() &&
           size_of(c).can_be_cut() &&
           std::ranges::all_of(std::span(c.inputs).last(kOptions), is_option) &&
           std::ranges::all_of(c.attributes, [](auto flag) { return flag == 0 || flag == 1; });
  }

  /// Stock has other code for each of these, which its compiler may round differently.
  std::string class_of(const Case& c) const override {
    return std::string(dtype_name(c.inputs[0].dtype)) +
           (c.attributes[kDecoupled] != 0 ? " decoupled" : "") +
           (c.attributes[kMaximizes] != 0 ? " maximizing" : "") +
           (has(c, kRateTensor) ? " scheduled" : "") + (has(c, kGradientScale) ? " scaled" : "") +
           (has(c, kFoundInfinity) ? " skipping" : "");
  }

  Work work(const Case& c) const override {
    constexpr double kFlopsPerElement = 16;
    return {kFlopsPerElement * static_cast<double>(c.inputs[0].numel()),
            (has(c, kGradientScale) ? 8 : 7) * static_cast<double>(c.inputs[0].bytes())};
  }

  Features features(const Case& c) const override {
    Features features = size_of(c).features();
    features.push_back(static_cast<float>(c.inputs[0].element_size() == 2));
    return features;
  }

  Outputs exercise(const Call& call, Run run) const override {
    const AdamCall whole(call);
    const Tensor& steps = whole.at(kSteps, 0);
    std::array<std::vector<Tensor>, kLists> lists;
    for (int list = 0; list < kSteps; ++list) {
      lists[list] = whole_lists::cut(whole.at(list, 0), steps.numel());
    }
    lists[kSteps] = whole_lists::elements_of(steps);
    auto inputs = whole_lists::addresses_of(std::vector<TensorList>(lists.begin(), lists.end()));
    inputs.insert(inputs.end(), call.inputs.end() - kOptions, call.inputs.end());
    return run({inputs, std::span(inputs).first(kSteps * lists[kSteps].size()), call.attributes,
                call.scalars});
  }

  std::vector<Probe> probes(const Case& c) const override {
    std::vector<Probe> probes = exact_probes();
    probes.push_back({"a first step without decay"});
    if (has(c, kFoundInfinity)) {
      probes.push_back({"a step that is skipped"});
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const std::vector<Tensor>& inputs = operands.inputs;
    Operands lists;
    lists.inputs.assign(inputs.begin(), inputs.begin() + kSteps);
    fill_for_exact_probe(probe <= kAnyBits ? probe : kNormal, lists, random);
    // A third of the squares are left negative, and give NaN.
    const Tensor squares = inputs[kSquares].view(-1);
    squares.slice(0, probe == kNormal ? 0 : squares.numel() / 3).abs_();
    inputs[kSteps].random_(1, probe == kNormal ? 3000 : 30, random);
    if (probe == kFirstStep) {
      inputs[kAverages].zero_();
      inputs[kSquares].zero_();
      inputs[kSteps].fill_(1);
    }
    // At a usual rate, most steps would be lost in the rounding to 16 bits.
    const bool decays = c.attributes[kDecoupled] != 0 && probe != kFirstStep;
    operands.scalars = {0.37, 0.9, probe == kNormal ? 0.999 : 0.95, decays ? 0.11 : 0, 1e-8};
    const std::array options{0.23, 1.1, probe == kSkipped ? 1.0 : 0.0};
    for (const auto option : {kRateTensor, kGradientScale, kFoundInfinity}) {
      if (has(c, option)) {
        inputs[int{kLists} + option].fill_(options[option]);
      }
    }
  }

  /// The op is exact, so stock itself defines it.
  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    Operands wide = operands;
    for (int i = 0; i < std::ssize(wide.inputs); ++i) {
      if (Tensor& input = wide.inputs[i]; input.defined()) {
        input = i < kSteps ? input.clone() : input.to(at::kFloat);
      }
    }
    wide.destinations.assign(wide.inputs.begin(), wide.inputs.begin() + kSteps);
    exercise(wide.call(), [&](const Call& call) { return stock(call); });
    std::vector<Truth> truths(kSteps);
    std::ranges::transform(wide.destinations, truths.begin(),
                           [](const Tensor& result) { return Truth{result}; });
    return truths;
  }

  Outputs stock(const Call& call) const override {
    const bool has_rate_tensor = AdamCall(call).option(kRateTensor).defined();
    const auto index = (2 * call.attributes[kDecoupled]) + (has_rate_tensor ? 1 : 0);
    return declaration().overloads.at(index)->call(call);
  }

 private:
  static whole_lists::Size size_of(const Case& c) {
    return {c.inputs[kParameters].numel(), c.inputs[kSteps].numel()};
  }
  static bool has(const Case& c, AdamCall::Option option) {
    return c.inputs[int{kLists} + option].defined();
  }
};

/// The arguments of one of the job's calls.
struct Step {
  /// Each returns false if only stock can judge the rate.
  bool take_rate(double rate) {
    scalars[kRate] = rate;
    return true;
  }
  bool take_rate(const Tensor& rate) {
    if (rate.defined() && rate.is_floating_point() && rate.numel() == 1 &&
        whole_lists::is_plain(rate, rate.scalar_type(), c10::kCPU)) {
      return take_rate(rate.item<double>());
    }
    options[kRateTensor] = rate;
    return rate.defined();
  }

  /// False if stock must take the step.
  bool serve(const Op& op) const {
    const c10::ArrayRef<TensorList> written(lists.data(), kSteps);
    const TensorList parameters = lists[kParameters];
    if (!whole_lists::are_alike(written) || lists[kSteps].size() != parameters.size() ||
        !is_training_dtype(parameters[0].scalar_type())) {
      return false;
    }
    const c10::Device device = parameters[0].device();
    const auto is_number = [&](const Tensor& tensor) {
      return whole_lists::is_plain(tensor, at::kFloat, device) && tensor.numel() == 1;
    };
    const auto is_option = [&](const Tensor& tensor) {
      return !tensor.defined() || is_number(tensor);
    };
    if (!device.is_cuda() || !std::ranges::all_of(lists[kSteps], is_number) ||
        !std::ranges::all_of(options, is_option)) {
      return false;
    }
    auto inputs = whole_lists::addresses_of(lists);
    for (const Tensor& option : options) {
      inputs.push_back(&option);
    }
    const Call call{inputs, std::span(inputs).first(kSteps * parameters.size()), attributes,
                    scalars};
    const auto size = whole_lists::Size::of(parameters);
    Outputs none;
    return size.elements > 0 && !whole_lists::has_overlap(inputs, call.destinations.size()) &&
           whole_lists::route(representative(op, size.representative()),
                              static_cast<double>(size.elements) /
                                  static_cast<double>(size.representative().elements),
                              call, none);
  }

  Case representative(const Op& op, whole_lists::Size size) const {
    const Tensor& first = lists[kParameters][0];
    Case c{
        .op = &op, .device = first.device(), .attributes = {attributes.begin(), attributes.end()}};
    for (int list = 0; list < kSteps; ++list) {
      c.inputs.push_back(TensorSpec::contiguous(first.scalar_type(), {size.elements}));
      c.destinations.push_back({c.inputs.back(), list});
    }
    c.inputs.push_back(TensorSpec::contiguous(at::kFloat, {size.tensors}));
    for (const Tensor& option : options) {
      c.inputs.push_back(option.defined() ? TensorSpec::contiguous(at::kFloat, {}) : TensorSpec());
    }
    return c;
  }

  std::array<TensorList, kLists> lists;
  std::array<Tensor, kOptions> options;
  std::array<std::int64_t, kAttributes> attributes;
  std::array<double, kScalars> scalars;
};

/// `Rate` is the type of the learning rate's parameter.
template <typename Stock, typename Rate, bool kIsDecoupled>
class AdamOverload final : public detail::AtenOverloadBase {
 public:
  AdamOverload()
      : AtenOverloadBase(Stock::name, Stock::overload_name, std::vector(kArity<Stock>, true),
                         role::Writes::kAlways, {{kDecoupled, int{kIsDecoupled}}}) {}

  /// No trial could check a user's implementation on the job's own lists.
  bool is_open(const Case& /*c*/) const override { return false; }
  Arguments arguments(const Call& /*call*/) const override { return {}; }

  Outputs call(const Call& call) const override {
    const AdamCall step(call);
    std::array<std::vector<Tensor>, kLists> lists;
    for (int list = 0; list < kLists; ++list) {
      for (std::size_t place = 0; place < step.places(); ++place) {
        lists[list].push_back(step.at(list, place));
      }
    }
    const auto optional = [&](AdamCall::Option which) {
      return step.option(which).defined() ? std::optional(step.option(which)) : std::nullopt;
    };
    const auto rate = [&] {
      if constexpr (std::is_same_v<Rate, double>) {
        return call.scalars[kRate];
      } else {
        return step.option(kRateTensor);
      }
    };
    Stock::call(lists[kParameters], lists[kGradients], lists[kAverages], lists[kSquares], {},
                lists[kSteps], rate(), call.scalars[kBeta1], call.scalars[kBeta2],
                call.scalars[kDecay], call.scalars[kEpsilon], false,
                call.attributes[kMaximizes] != 0, optional(kGradientScale),
                optional(kFoundInfinity));
    return {};
  }

  bool is_overridden(c10::DispatchKey backend) const override {
    return simmer::is_overridden<Stock>(backend);
  }

  c10::KernelFunction hook(const Op& op) const override {
    return c10::KernelFunction::makeFromUnboxedLambda(
        [&op](c10::DispatchKeySet keys, TensorList parameters, TensorList gradients,
              TensorList averages, TensorList squares, TensorList maxima, TensorList steps,
              Rate rate, double beta1, double beta2, double decay, double epsilon, bool amsgrad,
              bool maximizes, const std::optional<Tensor>& scale,
              const std::optional<Tensor>& found_infinity) {
          keys = below_hook(keys);
          // Stock rounds a decay of the gradient twice in some of its lanes, and once in others.
          if (const c10::DispatchKey backend = backend_of(keys);
              backend == c10::DispatchKey::CUDA && router.wants(backend) && !amsgrad &&
              (kIsDecoupled || decay == 0) && !simmer::is_overridden<Stock>(backend)) {
            Step step{{parameters, gradients, averages, squares, steps},
                      {Tensor(), scale.value_or(Tensor()), found_infinity.value_or(Tensor())},
                      {int{kIsDecoupled}, int{maximizes}},
                      {0, beta1, beta2, decay, epsilon}};
            if (step.take_rate(rate) && step.serve(op)) {
              return;
            }
          }
          Stock::redispatch(keys, parameters, gradients, averages, squares, maxima, steps, rate,
                            beta1, beta2, decay, epsilon, amsgrad, maximizes, scale,
                            found_infinity);
        });
  }
};

const Op& kFusedAdam = declare<FusedAdam>(
    {.name = "fused_adam",
     .inputs = int{kLists} + kOptions,
     .attributes = {"decoupled", "maximizes"},
     .overloads =
         {std::make_shared<AdamOverload<aten::_fused_adam_, double, false>>(),
          std::make_shared<AdamOverload<aten::_fused_adam__tensor_lr, const Tensor&, false>>(),
          std::make_shared<AdamOverload<aten::_fused_adamw_, double, true>>(),
          std::make_shared<AdamOverload<aten::_fused_adamw__tensor_lr, const Tensor&, true>>()},
     .is_representative = true,
     .typical = "[m,n] [m,n] [m,n] [m,n] f32[24] none none none -> #0 #1 #2 #3 decoupled=1"});

}  // namespace
}  // namespace simmer::fused_adam
