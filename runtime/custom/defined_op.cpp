// What a user's op is, and the way of its calls. defined_op_{trial,truth}.cpp have what trials
// need.

#include "runtime/custom/defined_op.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <algorithm>
#include <array>
#include <bit>

#include "references/core/bypass.h"
#include "references/core/text.h"
#include "references/support/product.h"
#include "runtime/runtime.h"
#include "runtime/serve/scope.h"
#include "tuner/stats/log.h"

namespace simmer::runtime {
namespace {

constexpr std::size_t kMostParameters = 32;
constexpr std::array kSettingNames{"grad", "autocast", "tf32"};
// Of the way in which a reference becomes the truth. Verdicts by another way do not serve.
constexpr const char* kTruthVersion = "2";

std::vector<std::string> attribute_names_of(const c10::FunctionSchema& schema) {
  std::vector<std::string> names;
  for (const c10::Argument& argument : schema.arguments()) {
    if (const Parameter parameter(schema.name(), argument); !parameter.is_tensor()) {
      TORCH_CHECK_VALUE(std::ranges::count(kSettingNames, parameter.name()) == 0 &&
                            parameter.name() != "gradients",
                        schema.name(), ": only a tensor may be named '", parameter.name(), "'");
      names.push_back(parameter.name());
    }
  }
  names.insert(names.end(), kSettingNames.begin(), kSettingNames.end());
  return names;
}

/// 1 for TF32, and more for a precision of fp32 products that only stock has.
std::int64_t uses_tf32(c10::DeviceType device) {
  const auto settings = Product::attributes(at::kFloat, device, 1, 0);
  return settings[Product::kTf32] + settings[Product::kStockMode];
}

/// Why the call must not reach the tuner; null if it may.
const char* obstacle_to(std::span<const at::Tensor* const> inputs) {
  const auto is_special = [](const at::Tensor* input) {
    return input->defined() &&
           (at::isTensorSubclassLike(*input) || input->is_nested() || input->_fw_grad(0).defined());
  };
  if (std::ranges::any_of(inputs, is_special) ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer)) {
    return DefinedOp::kWatched;
  }
  const at::Tensor& first = *inputs.front();
  return (first.is_cuda() && wants(c10::DispatchKey::CUDA)) ||
                 (first.is_cpu() && wants(c10::DispatchKey::CPU))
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

}  // namespace

void require_name(const std::string& name, const char* of_what) {
  TORCH_CHECK_VALUE(
      !name.empty() && name != "stock" &&
          name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos,
      "'", name, "' cannot name ", of_what,
      "; expected lower-case letters, digits and '_', other than 'stock'");
}

DefinedOp::DefinedOp(Definition definition)
    : Op(definition.schema.name(), attribute_names_of(definition.schema)),
      definition_(std::move(definition)) {
  const c10::FunctionSchema& schema = definition_.schema;
  require_name(name(), "an op");
  for (const c10::Argument& argument : schema.arguments()) {
    const Parameter& parameter = parameters_.emplace_back(name(), argument);
    (parameter.is_tensor() ? tensors_ : values_).push_back(parameter);
  }
  TORCH_CHECK_TYPE(!tensors_.empty() && !tensors_.front().is_optional(), name(),
                   ": expected a tensor parameter, of which the first is not optional");
  TORCH_CHECK_TYPE(parameters_.size() <= kMostParameters, name(), ": expected at most ",
                   kMostParameters, " parameters");
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::TensorType;
  };
  TORCH_CHECK_TYPE(!schema.returns().empty() && std::ranges::all_of(schema.returns(), is_tensor),
                   name(), ": expected to return a tensor or a tuple of tensors");
  definition_.reference.require_arity(parameters_.size(), name() + ": the reference");
  definition_.constrain.require_arity(parameters_.size(), name() + ": constrain");

  signature_ = {.schema = c10::str(schema),
                .example = definition_.example,
                .records_graph = true,
                .arguments = [this](const Call& call) { return arguments_of(call); }};
  fingerprint_ = signature_.schema + definition_.fingerprint + definition_.reference.fingerprint() +
                 kTruthVersion;
}

Arguments DefinedOp::arguments_of(const Call& call) const {
  Arguments arguments;
  std::size_t input = 0;
  std::size_t attribute = 0;
  for (const Parameter& parameter : parameters_) {
    arguments.push_back(parameter.is_tensor() ? tensor(call, input++)
                                              : parameter.decode(call.attributes[attribute++]));
  }
  return arguments;
}

Outputs DefinedOp::call(c10::ArrayRef<c10::IValue> arguments) const {
  TORCH_CHECK_TYPE(arguments.size() == parameters_.size(), name(), ": got ", arguments.size(),
                   " arguments; expected those of ", definition_.schema);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    parameters_[i].check(name(), arguments[i]);
  }
  if (Bypass::active()) {
    return {};
  }
  const at::Tensor none;
  c10::SmallVector<const at::Tensor*, 8> inputs;
  std::int64_t gradients = 0;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (parameters_[i].is_tensor()) {
      const at::Tensor& input = arguments[i].isNone() ? none : arguments[i].toTensor();
      gradients |= std::int64_t{input.defined() && input.requires_grad()} << inputs.size();
      inputs.push_back(&input);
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
        refuse_if_forced(*this, "argument '" + parameters_[i].name() + "' is not a plain word");
        return {};
      }
      attributes.push_back(*code);
    }
  }
  const c10::DeviceType device = inputs.front()->device().type();
  attributes.append({c10::GradMode::is_enabled() ? gradients : 0,
                     at::autocast::is_autocast_enabled(device)
                         ? static_cast<std::int64_t>(at::autocast::get_autocast_dtype(device))
                         : 0,
                     uses_tf32(device)});
  Outputs outputs;
  serve(*this, {inputs, {}, attributes, {}}, outputs);
  return outputs;
}

Outputs DefinedOp::call_reference(const Arguments& arguments) const {
  return definition_.reference.tensors(arguments);
}

Outputs DefinedOp::stock(const Call& call) const { return call_reference(arguments_of(call)); }

std::string DefinedOp::objection(const Case& c) const {
  if (c.inputs.size() != tensors_.size() || !c.destinations.empty()) {
    return "the case belongs to another definition of the op";
  }
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const TensorSpec& input = c.inputs[i];
    if (!input.defined() && !tensors_[i].is_optional()) {
      return "argument '" + tensors_[i].name() + "' is absent";
    }
    // An index out of range would kill the job's CUDA context.
    if (input.defined() && c10::isIntegralType(input.dtype, false) && !definition_.constrain) {
      const std::string why = "argument '" + tensors_[i].name() +
                              "' holds integers, and the op has no `constrain` to make valid ones";
      log::warn("the reference serves " + name() + ": " + why);
      return why;
    }
  }
  return "";
}

// Anomaly detection would raise from a trial's graph, and blame a candidate.
bool DefinedOp::settings_hold(const Case& c) const {
  return setting(c.attributes, kTf32) == uses_tf32(c.device.type()) &&
         !torch::autograd::AnomalyMode::is_enabled();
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
