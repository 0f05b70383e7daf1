#include "references/core/case.h"

#include <algorithm>
#include <stdexcept>

#include "references/core/op.h"
#include "references/core/text.h"

namespace simmer {
namespace {

constexpr std::string_view kArrow = "->";
constexpr std::string_view kExact = "exact";

Destination parse_destination(std::string_view word, const std::vector<TensorSpec>& inputs) {
  if (!word.starts_with('#')) {
    return {TensorSpec::parse(word)};
  }
  const std::int64_t alias = parse_integer(word.substr(1));
  if (alias < 0 || alias >= std::ssize(inputs)) {
    throw std::invalid_argument("'" + std::string(word) + "' names no input");
  }
  return {inputs[alias], static_cast<int>(alias)};
}

}  // namespace

int alias_of(const at::Tensor& destination, const Call& call) {
  for (int i = 0; destination.defined() && i < std::ssize(call.inputs); ++i) {
    const at::Tensor& input = *call.inputs[i];
    // Tensors without data, as a tracer has them, all lie at one address.
    if (input.defined() &&
        (destination.is_meta() ? input.is_same(destination)
                               : first_byte(input) == first_byte(destination)) &&
        input.dtype() == destination.dtype() && input.sizes() == destination.sizes() &&
        input.strides() == destination.strides()) {
      return i;
    }
  }
  return Destination::kSeparate;
}

Case Case::of(const Op& op, const Call& call) {
  Case result{.op = &op, .device = call.inputs.front()->device()};
  for (const at::Tensor* input : call.inputs) {
    result.inputs.push_back(TensorSpec::of(*input));
  }
  for (const at::Tensor* destination : call.destinations) {
    result.destinations.push_back({TensorSpec::of(*destination), alias_of(*destination, call)});
  }
  result.attributes.assign(call.attributes.begin(), call.attributes.end());
  return result;
}

Case Case::parse(const Op& op, c10::Device device, std::string_view text) {
  const auto& names = op.attribute_names();
  Case result{.op = &op, .device = device, .attributes = std::vector<std::int64_t>(names.size())};
  bool after_arrow = false;
  for (const auto word : split(text, ' ')) {
    if (word == kArrow) {
      after_arrow = true;
    } else if (word == kExact) {
      result.exact = true;
    } else if (const auto [name, value] = split_once(word, '='); !value.empty()) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) {
        throw std::invalid_argument(op.name() + " has no attribute '" + std::string(name) + "'");
      }
      const std::size_t i = found - names.begin();
      result.attributes[i] = op.value_of(i, value);
    } else if (after_arrow) {
      result.destinations.push_back(parse_destination(word, result.inputs));
    } else {
      result.inputs.push_back(TensorSpec::parse(word));
    }
  }
  return result;
}

std::string Case::text() const {
  std::string text;
  const auto add = [&](std::string_view word) {
    text += text.empty() ? "" : " ";
    text += word;
  };
  for (const TensorSpec& input : inputs) {
    add(input.text());
  }
  if (!destinations.empty()) {
    add(kArrow);
  }
  for (const auto& [spec, alias] : destinations) {
    add(alias == Destination::kSeparate ? spec.text() : "#" + std::to_string(alias));
  }
  for (std::size_t i = 0; i < attributes.size(); ++i) {
    if (attributes[i] != 0) {
      add(op->attribute_names().at(i) + "=" + op->text_of(i, attributes[i]));
    }
  }
  if (exact) {
    add(kExact);
  }
  return text;
}

}  // namespace simmer
