#include "references/registry.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace simmer {

Registry& Registry::built_in() {
  static auto* const registry = new Registry;
  return *registry;
}

void Registry::add(const Op& op, std::shared_ptr<const Implementation> implementation) {
  entries_.push_back({&op, std::move(implementation)});
  std::ranges::sort(entries_, {}, [](const Entry& entry) {
    return std::tie(entry.op->name(), entry.implementation->name());
  });
}

std::vector<const Op*> Registry::ops() const {
  std::vector<const Op*> ops;
  for (const Entry& entry : entries_) {
    if (ops.empty() || ops.back() != entry.op) {
      ops.push_back(entry.op);
    }
  }
  return ops;
}

const Op* Registry::find_op(std::string_view name) const {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.op->name() == name; });
  return found == entries_.end() ? nullptr : found->op;
}

std::vector<const Implementation*> Registry::implementations(const Op& op) const {
  std::vector<const Implementation*> found;
  for (const Entry& entry : entries_) {
    if (entry.op == &op) {
      found.push_back(entry.implementation.get());
    }
  }
  return found;
}

std::vector<const Implementation*> Registry::implementations(const Case& c) const {
  const auto has_unknown_dtype = [](const TensorSpec& spec) {
    return spec.defined() && dtype_name(spec.dtype).empty();
  };
  const auto is_unwritable = [&](const Destination& destination) {
    return has_unknown_dtype(destination.spec) || destination.spec.may_overlap_itself();
  };
  if (std::ranges::any_of(c.inputs, has_unknown_dtype) ||
      std::ranges::any_of(c.destinations, is_unwritable) || !c.op->accepts(c)) {
    return {};
  }
  auto found = implementations(*c.op);
  std::erase_if(found, [&](const Implementation* implementation) {
    const auto& traits = implementation->traits();
    return traits.device != c.device.type() || (c.exact && !traits.exact) ||
           !implementation->supports(c);
  });
  return found;
}

}  // namespace simmer
