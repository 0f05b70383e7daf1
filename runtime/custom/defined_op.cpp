#include "runtime/custom/defined_op.h"

#include <ATen/Context.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <algorithm>
#include <array>
#include <bit>

#include "references/core/bypass.h"
#include "references/core/text.h"
#include "references/support/gradients.h"
#include "references/support/product.h"
#include "runtime/custom/fp64.h"
#include "runtime/runtime.h"
#include "runtime/serve/scope.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

constexpr std::size_t kMostParameters = 32;
constexpr std::array kSettingNames{"grad", "autocast", "tf32"};
// Of the way in which a reference becomes the truth. Verdicts by another way do not serve.
constexpr const char* kTruthVersion = "2";

/// Inputs and attributes come in the order of the parameters.
class SchemaOverload final : public Overload {
 public:
  explicit SchemaOverload(const DefinedOp::Definition& definition)
      : schema_(definition.schema),
        reference_(definition.reference),
        parameters_(schema_.arguments().begin(), schema_.arguments().end()) {}

  std::string name() const override { return c10::toString(schema_.operator_name()); }
  c10::FunctionSchema schema() const override { return schema_; }
  Outputs call(const Call& call) const override { return reference_.tensors(arguments(call)); }

  Arguments arguments(const Call& call) const override {
    Arguments arguments;
    auto input = call.inputs.begin();
    auto attribute = call.attributes.begin();
    for (const Parameter& parameter : parameters_) {
      if (parameter.is_tensor()) {
        arguments.push_back(boxed(**input++));
      } else if (parameter.is_tensor_list()) {
        c10::impl::GenericList list(parameter.is_optional()
                                        ? c10::TypePtr(c10::OptionalType::ofTensor())
                                        : c10::TensorType::get());
        for (std::int64_t left = *attribute++; left > 0; --left) {
          list.push_back(boxed(**input++));
        }
        arguments.emplace_back(std::move(list));
      } else {
        arguments.push_back(parameter.decode(*attribute++));
      }
    }
    return arguments;
  }

 private:
  c10::FunctionSchema schema_;
  UserFunction reference_;
  std::vector<Parameter> parameters_;
};

void require_plain_schema(const c10::FunctionSchema& schema) {
  const std::string& name = schema.name();
  for (const c10::Argument& argument : schema.arguments()) {
    const Parameter parameter(argument);
    TORCH_CHECK_TYPE(parameter.is_plain() && argument.alias_info() == nullptr, name,
                     ": parameter '", argument.name(), "' is ", argument,
                     "; expected Tensor, int, float, bool or str, each perhaps optional");
    TORCH_CHECK_VALUE(
        parameter.is_tensor() || (std::ranges::count(kSettingNames, argument.name()) == 0 &&
                                  argument.name() != "gradients"),
        name, ": only a tensor may be named '", argument.name(), "'");
  }
  require_name(name, "an op");
  const auto first = std::ranges::find_if(schema.arguments(), Parameter::has_tensors);
  TORCH_CHECK_TYPE(first != schema.arguments().end() && !Parameter(*first).is_optional(), name,
                   ": expected a tensor parameter, of which the first is not optional");
  TORCH_CHECK_TYPE(schema.arguments().size() <= kMostParameters, name, ": expected at most ",
                   kMostParameters, " parameters");
  TORCH_CHECK_TYPE(returns_tensors(schema) && !returns_list(schema), name,
                   ": expected to return a tensor or a tuple of tensors");
}

Declaration declaration_of(const DefinedOp::Definition& definition) {
  if (!definition.is_aten) {
    require_plain_schema(definition.schema);
  }
  std::vector<std::string> attributes;
  for (const c10::Argument& argument : definition.schema.arguments()) {
    if (const Parameter parameter(argument); !parameter.is_tensor()) {
      attributes.push_back(parameter.name() + (parameter.is_tensor_list() ? "_count" : ""));
    }
  }
  attributes.insert(attributes.end(), kSettingNames.begin(), kSettingNames.end());
  return {.name = definition.name,
          .family = definition.family,
          .attributes = std::move(attributes),
          .overloads = {std::make_shared<SchemaOverload>(definition)},
          .records_graph = definition.records_graph,
          .probes = {{"normal data"}, {"small values"}, {"large values"}},
          .example = definition.example};
}

/// On the GPU these check their operands' values by an assertion, which would kill the job.
bool asserts_on_values(const c10::FunctionSchema& schema) {
  return (schema.name().starts_with("aten::binary_cross_entropy") &&
          !schema.name().ends_with("logits")) ||
         schema.name().starts_with("aten::masked_scatter");
}

/// 1 for TF32, and more for a precision of fp32 products that only stock has.
std::int64_t uses_tf32(c10::DeviceType device) {
  const auto settings = Product::attributes(at::kFloat, device, 1, 0);
  return settings[Product::kTf32] + settings[Product::kStockMode];
}

void append_tensors(const c10::IValue& argument, c10::SmallVectorImpl<const at::Tensor*>& inputs) {
  for (const c10::IValue& input :
       argument.isList() ? argument.toListRef() : c10::ArrayRef(argument)) {
    inputs.push_back(input.isNone() ? &BoundCall::kAbsent : &input.toTensor());
  }
}

/// Why the call must not reach the tuner; null if it may.
const char* obstacle_to(std::span<const at::Tensor* const> inputs) {
  const auto is_special = [](const at::Tensor* input) {
    return input->defined() &&
           (at::isTensorSubclassLike(*input) || input->is_nested() ||
            input->unsafeGetTensorImpl()->is_wrapped_number() || input->_fw_grad(0).defined());
  };
  if (std::ranges::any_of(inputs, is_special) ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) {
    return DefinedOp::kWatched;
  }
  if (inputs.empty() || inputs.size() > kMostParameters || !inputs.front()->defined()) {
    return "a list of tensors is empty or too long";
  }
  return wants(backend_of(inputs.front()->device()))
             ? nullptr
             : "SIMMER_DEVICES leaves out the operands' device";
}

/// Nothing is known of a user's tiles, so a class has one width, and leading extents of about one
/// size that the same powers of two divide. Extents that are equal stay so, which keeps calls with
/// mismatched operands out of a trusted class.
std::string extents_text(const TensorSpec& spec, std::vector<std::int64_t>& seen) {
  constexpr int kMostTwos = 10;
  std::string text;
  for (int dim = 0; dim < spec.dim(); ++dim) {
    const auto extent = static_cast<std::uint64_t>(spec.sizes[dim]);
    const auto earlier = std::ranges::find(seen, spec.sizes[dim]);
    text += dim == 0 ? "" : ",";
    if (dim == spec.dim() - 1 || extent == 1) {
      text += std::to_string(extent);
    } else if (earlier == seen.end()) {
      text += "~" + std::to_string(std::bit_floor(extent)) + "/" +
              std::to_string(1 << std::min(std::countr_zero(extent), kMostTwos));
    }
    if (earlier == seen.end()) {
      seen.push_back(spec.sizes[dim]);
    } else {
      text += "#" + std::to_string(earlier - seen.begin());
    }
  }
  return text;
}

/// Irregular values that every floating dtype holds exactly, so that stock, a candidate and the
/// truth get the same. They repeat with a prime period, which makes a large one cheap to write.
at::Tensor cotangent_for(const at::Tensor& output) {
  constexpr std::int64_t kPeriod = 4093;
  const std::int64_t count = output.numel();
  const at::Tensor period =
      at::arange(1, std::min(count, kPeriod) + 1, output.options().dtype(at::kFloat))
          .square_()
          .sin_()
          .to(at::kBFloat16)
          .to(output.scalar_type());
  const at::Tensor flat =
      count <= kPeriod ? period : period.repeat({(count / kPeriod) + 1}).narrow(0, 0, count);
  return flat.view(output.sizes());
}

}  // namespace

bool returns_list(const c10::FunctionSchema& schema) {
  return schema.returns().size() == 1 && *schema.returns()[0].type() == *c10::ListType::ofTensors();
}

bool returns_tensors(const c10::FunctionSchema& schema) {
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType;
  };
  return returns_list(schema) ||
         (!schema.returns().empty() && std::ranges::all_of(schema.returns(), is_tensor));
}

std::optional<std::size_t> gradient_attribute(const Op& op) {
  const auto& names = op.attribute_names();
  const auto found = std::ranges::find_if(
      names, [](const std::string& name) { return name == "grad" || name == "gradients"; });
  return found == names.end() || !op.declaration().records_graph
             ? std::nullopt
             : std::optional(found - names.begin());
}

void require_name(const std::string& name, const char* of_what) {
  TORCH_CHECK_VALUE(
      !name.empty() && name != "stock" &&
          name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
      "'", name, "' cannot name ", of_what,
      "; expected lower-case letters, digits and '_', other than 'stock'");
}

DefinedOp::DefinedOp(Definition definition)
    : Op(declaration_of(definition)),
      definition_(std::move(definition)),
      parameters_(definition_.schema.arguments().begin(), definition_.schema.arguments().end()),
      fingerprint_(c10::str(definition_.schema, definition_.fingerprint,
                            definition_.reference.fingerprint(), kTruthVersion)) {
  std::ranges::remove_copy_if(parameters_, std::back_inserter(values_), &Parameter::is_tensor);
  definition_.reference.require_arity(parameters_.size(), name() + ": the reference");
  constrain_with(definition_.constrain);
}

void DefinedOp::constrain_with(UserFunction constrain) const {
  constrain.require_arity(parameters_.size(), name() + ": constrain");
  const std::scoped_lock lock(mutex_);
  constrain_ = std::move(constrain);
}

UserFunction DefinedOp::constraint() const {
  const std::scoped_lock lock(mutex_);
  return constrain_;
}

Outputs DefinedOp::call(c10::ArrayRef<c10::IValue> arguments) const {
  TORCH_CHECK_TYPE(arguments.size() == parameters_.size(), name(), ": got ", arguments.size(),
                   " arguments; expected those of ", definition_.schema);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    parameters_[i].check(name(), arguments[i]);
  }
  return serve(arguments);
}

Outputs DefinedOp::serve(c10::ArrayRef<c10::IValue> arguments) const {
  if (Bypass::active()) {
    return {};
  }
  c10::SmallVector<const at::Tensor*, 8> inputs;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (parameters_[i].is_tensor() || parameters_[i].is_tensor_list()) {
      append_tensors(arguments[i], inputs);
    }
  }
  if (const char* const obstacle = obstacle_to(inputs)) {
    refuse_if_forced(*this, obstacle);
    return {};
  }
  c10::SmallVector<std::int64_t, 8> attributes;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!parameters_[i].is_tensor()) {
      const auto code = parameters_[i].encode(arguments[i]);
      if (!code) {
        refuse_if_forced(*this,
                         "argument '" + parameters_[i].name() + "' is not a plain word or number");
        return {};
      }
      attributes.push_back(*code);
    }
  }
  const c10::DeviceType device = inputs.front()->device().type();
  std::int64_t gradients = 0;
  std::int64_t autocast = 0;
  if (definition_.records_graph) {
    for (std::size_t i = 0; c10::GradMode::is_enabled() && i < inputs.size(); ++i) {
      gradients |= std::int64_t{inputs[i]->defined() && inputs[i]->requires_grad()} << i;
    }
    if (at::autocast::is_autocast_enabled(device)) {
      autocast = static_cast<std::int64_t>(at::autocast::get_autocast_dtype(device));
    }
  }
  attributes.append({gradients, autocast, uses_tf32(device)});
  Outputs outputs;
  runtime::serve(*this, {inputs, {}, attributes, {}}, outputs);
  return outputs;
}

Outputs DefinedOp::call_reference(const Arguments& arguments) const {
  return definition_.reference.tensors(arguments);
}

std::string DefinedOp::objection(const Case& c) const {
  std::vector<const Parameter*> owners;  // of each input
  std::size_t attribute = 0;
  for (const Parameter& parameter : parameters_) {
    const std::int64_t value = parameter.is_tensor() ? 1 : c.attributes[attribute++];
    if (parameter.is_tensor() || parameter.is_tensor_list()) {
      owners.insert(owners.end(), std::clamp<std::int64_t>(value, 0, kMostParameters + 1),
                    &parameter);
    }
  }
  if (c.inputs.size() != owners.size() || !c.destinations.empty()) {
    return "the case belongs to another definition of the op";
  }
  std::string danger = asserts_on_values(definition_.schema) ? "not all values are valid" : "";
  for (std::size_t i = 0; i < owners.size(); ++i) {
    const TensorSpec& input = c.inputs[i];
    if (!input.defined() && !owners[i]->is_optional()) {
      return "argument '" + owners[i]->name() + "' is absent";
    }
    // An index out of range would kill the job's CUDA context.
    if (input.defined() && c10::isIntegralType(input.dtype, false) && danger.empty()) {
      danger = "argument '" + owners[i]->name() + "' holds integers";
    }
  }
  if (danger.empty() || constraint()) {
    return "";
  }
  const std::string why = danger + ", and the op has no `constrain` to make valid ones";
  log::warn("the reference serves " + name() + ": " + why);
  return why;
}

// Anomaly detection would raise from a trial's graph, and blame a candidate.
bool DefinedOp::settings_hold(const Case& c) const {
  return setting(c.attributes, kTf32) == uses_tf32(c.device.type()) &&
         !torch::autograd::AnomalyMode::is_enabled();
}

void DefinedOp::apply_settings(const Case& c) const {
  at::globalContext().setAllowTF32CuBLAS(setting(c.attributes, kTf32) == 1);
}

std::string DefinedOp::class_of(const Case& c) const {
  std::string text;
  std::vector<std::int64_t> seen;
  for (const TensorSpec& input : c.inputs) {
    const bool is_plain = input.is_contiguous() && input.alignment == kFullAlignment;
    text += input.defined() && is_plain && input.numel() <= std::numeric_limits<int>::max()
                ? std::string(dtype_name(input.dtype)) + "[" + extents_text(input, seen) + "] "
                : input.text() + " ";
  }
  for (std::size_t i = 0; i < c.attributes.size(); ++i) {
    text += (i == 0 ? "" : ",") + text_of(i, c.attributes[i]);
  }
  return text;
}

Work DefinedOp::work(const Case& c) const {
  double bytes = 0;
  for (const TensorSpec& input : c.inputs) {
    if (input.defined()) {
      bytes += static_cast<double>(std::min(input.numel(), input.span()) * input.element_size());
    }
  }
  // A guess: results as large as the inputs, and a backward pass that moves half as much again.
  return {.bytes = bytes * (setting(c.attributes, kGrad) != 0 ? 5 : 2)};
}

Outputs DefinedOp::with_gradients(const Call& call, Run run) const {
  Operands operands;
  operands.attributes.assign(call.attributes.begin(), call.attributes.end());
  std::vector<at::Tensor> leaves;
  for (const at::Tensor* input : call.inputs) {
    const bool is_leaf = ((setting(call.attributes, kGrad) >> operands.inputs.size()) & 1) != 0;
    operands.inputs.push_back(is_leaf ? leaves.emplace_back(input->detach().requires_grad_())
                                      : *input);
  }
  const c10::AutoGradMode with_graph(!leaves.empty());
  Outputs results = run(operands.call());
  if (leaves.empty()) {
    return results;
  }
  std::vector<at::Tensor> cotangents;
  bool has_graph = false;
  for (const at::Tensor& result : results) {
    const bool is_differentiable = result.defined() && result.requires_grad();
    cotangents.push_back(is_differentiable ? cotangent_for(result) : at::Tensor());
    has_graph = has_graph || is_differentiable;
  }
  const std::vector<at::Tensor> gradients = gradients_of(results, cotangents, leaves);
  for (at::Tensor& result : results) {
    result = result.defined() ? result.detach() : result;
  }
  // Autograd takes a gradient in any layout, shared with another, or absent where it is zero.
  for (std::size_t i = 0; has_graph && i < leaves.size(); ++i) {
    const at::Tensor& gradient = gradients[i];
    if (!gradient.defined()) {
      results.push_back(at::zeros_like(leaves[i], {}, at::MemoryFormat::Contiguous));
      continue;
    }
    const auto is_shared = [&](const at::Tensor& other) {
      return other.defined() && other.is_alias_of(gradient);
    };
    const bool needs_copy = !gradient.is_contiguous() || std::ranges::any_of(results, is_shared) ||
                            std::ranges::any_of(operands.inputs, is_shared);
    results.push_back(needs_copy ? gradient.clone(at::MemoryFormat::Contiguous) : gradient);
  }
  return results;
}

Outputs DefinedOp::exercise(const Call& call, Run run) const {
  namespace autocast = at::autocast;
  const std::int64_t dtype = setting(call.attributes, kAutocast);
  if (dtype == 0) {
    return with_gradients(call, run);
  }
  return with_gradients(call, [&](const Call& inner) {
    const c10::DeviceType device = call.inputs.front()->device().type();
    const auto restore =
        c10::make_scope_exit([device, before = autocast::get_autocast_dtype(device),
                              cached = autocast::is_autocast_cache_enabled()] {
          autocast::set_autocast_enabled(device, false);
          autocast::set_autocast_dtype(device, before);
          autocast::set_autocast_cache_enabled(cached);
        });
    autocast::set_autocast_cache_enabled(false);  // it would keep the trial's tensors
    autocast::set_autocast_dtype(device, static_cast<at::ScalarType>(dtype));
    autocast::set_autocast_enabled(device, true);
    return run(inner);
  });
}

void DefinedOp::generate(const Case& c, int probe, Operands& operands,
                         at::Generator& random) const {
  enum : std::uint8_t { kNormal, kSmall, kLarge };
  // Small values show a missing epsilon, and large ones an exponential that overflows.
  const bool has_half = std::ranges::count(c.inputs, at::kHalf, &TensorSpec::dtype) > 0 ||
                        setting(c.attributes, kAutocast) == static_cast<std::int64_t>(at::kHalf);
  const double large = has_half ? 4 : 32;
  const double deviation = probe == kNormal ? 1 : probe == kLarge ? large : 1 / (4 * large);

  Operands views;
  views.attributes = c.attributes;
  for (const at::Tensor& input : operands.inputs) {
    const at::Tensor& view = views.inputs.emplace_back(input.defined() ? writable(input) : input);
    if (!view.defined()) {
      continue;
    }
    if (view.is_floating_point()) {
      view.normal_(0, deviation, random);
    } else if (view.element_size() == 1) {
      view.random_(random);
    } else {
      view.random_(0, 1 << 15, random);
    }
  }
  if (const UserFunction constrain = constraint()) {
    constrain.run(arguments_of(views.call()));
  }
}

std::vector<Truth> DefinedOp::reference(const Case& /*c*/, const Operands& operands) const {
  Operands wide = operands;
  const UserFunction& truth = definition_.truth;  // one in Python widens by itself
  const Outputs results = with_gradients(wide.call(), [&](const Call& call) {
    const Arguments arguments = arguments_of(call);
    return truth.is_python() ? truth.tensors(arguments) : in_double(truth, arguments);
  });
  std::vector<Truth> truths;
  for (const at::Tensor& result : results) {
    if (!result.defined()) {
      truths.emplace_back();
      continue;
    }
    TORCH_CHECK(!result.is_complex() && result.layout() == at::kStrided, name(),
                " has a complex or sparse result, which cannot be validated");
    const at::Tensor value = result.to(at::kDouble);
    // The terms of its sums are unknown. One that cancels is judged by the size of the others.
    truths.push_back({value, value.nan_to_num(0, 0, 0).square_().mean().sqrt_()});
  }
  return truths;
}

std::string DefinedOp::text_of(std::size_t attribute, std::int64_t value) const {
  if (attribute == values_.size() + kAutocast && value != 0) {
    return std::string(dtype_name(static_cast<at::ScalarType>(value)));
  }
  return attribute < values_.size() ? values_[attribute].text_of(value) : std::to_string(value);
}

std::int64_t DefinedOp::value_of(std::size_t attribute, std::string_view text) const {
  if (attribute == values_.size() + kAutocast) {
    return static_cast<std::int64_t>(TensorSpec::parse(std::string(text) + "[1]").dtype);
  }
  return attribute < values_.size() ? values_[attribute].parse(text) : parse_integer(text);
}

}  // namespace simmer::runtime
