#include "runtime/custom/signature.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include <algorithm>
#include <deque>

#include "references/core/registry.h"
#include "references/core/text.h"
#include "runtime/custom/defined_op.h"

namespace simmer::runtime {
namespace {

std::deque<Signature>& opened() {
  static auto* const all = new std::deque<Signature>;
  return *all;
}

const Signature* signature_of(const Op& op) {
  if (const auto* const defined = dynamic_cast<const DefinedOp*>(&op)) {
    return &defined->signature();
  }
  const auto found =
      std::ranges::find_if(opened(), [&](const Signature& each) { return &each.op() == &op; });
  return found == opened().end() ? nullptr : &*found;
}

}  // namespace

c10::FunctionSchema Signature::parsed_schema() const {
  if (!schema.empty()) {
    return torch::jit::parseSchema(schema);
  }
  const auto [name, overload] = split_once(entry, '.');
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(std::string(name).c_str(), std::string(overload).c_str())
      .schema();
}

Opened::Opened(Signature signature) noexcept { opened().push_back(std::move(signature)); }

const Signature& required_signature(const Op& op) {
  const Signature* const signature = signature_of(op);
  if (signature == nullptr) {
    std::vector<std::string> open;
    for (const Op* other : Registry::built_in().ops()) {
      if (signature_of(*other) != nullptr) {
        open.push_back(other->name());
      }
    }
    TORCH_CHECK_VALUE(false, op.name(),
                      " takes no added implementations; these ops do: ", c10::Join(", ", open));
  }
  return *signature;
}

std::optional<std::size_t> gradient_attribute(const Op& op) {
  const auto& names = op.attribute_names();
  const auto found = std::ranges::find_if(
      names, [](const std::string& name) { return name == "grad" || name == "gradients"; });
  return found == names.end() ? std::nullopt : std::optional(found - names.begin());
}

}  // namespace simmer::runtime
