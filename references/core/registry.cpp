#include "references/core/registry.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace simmer {
namespace {

/// Never held while an op or an implementation runs: a predicate may wait for Python's lock.
constinit std::mutex mutex;

void insert(std::vector<const Implementation*>& all, const Implementation* implementation) {
  std::erase_if(all, [&](const auto* other) { return other->name() == implementation->name(); });
  all.push_back(implementation);
  std::ranges::sort(all, {}, &Implementation::name);
}

}  // namespace

Registry& Registry::built_in() {
  static auto* const registry = new Registry;
  return *registry;
}

Registry::Entry& Registry::revise(const Op& op) {
  auto entry = std::ranges::lower_bound(entries_, op.name(), {},
                                        [](const Entry& each) { return each.op->name(); });
  if (entry == entries_.end() || entry->op->name() != op.name()) {
    entry = entries_.insert(entry, {&op});
  } else if (entry->op != &op) {
    *entry = {&op};
  }
  entry->revision = ++revision_;
  return *entry;
}

void Registry::add(const Op& op) {
  const std::scoped_lock lock(mutex);
  revise(op);
}

void Registry::add(const Op& op, std::shared_ptr<const Implementation> implementation) {
  const std::scoped_lock lock(mutex);
  insert(revise(op).implementations, owned_.emplace_back(std::move(implementation)).get());
}

void Registry::add_own(const Op& op) {
  const std::scoped_lock lock(mutex);
  Entry& entry = revise(op);
  for (const auto& [name, implementation] : own_) {
    if (name == op.name() || name == op.family()) {
      insert(entry.implementations, implementation);
    }
  }
}

void Registry::add_own(std::string op_or_family,
                       std::shared_ptr<const Implementation> implementation) {
  const std::scoped_lock lock(mutex);
  for (Entry& entry : entries_) {
    if (op_or_family == entry.op->name() || op_or_family == entry.op->family()) {
      insert(entry.implementations, implementation.get());
    }
  }
  own_.emplace_back(std::move(op_or_family), owned_.emplace_back(std::move(implementation)).get());
}

std::uint64_t Registry::revision() const {
  const std::scoped_lock lock(mutex);
  return revision_;
}

std::uint64_t Registry::revision(const Op& op) const {
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find(entries_, &op, &Entry::op);
  return found == entries_.end() ? 0 : found->revision;
}

std::vector<const Op*> Registry::ops() const {
  const std::scoped_lock lock(mutex);
  std::vector<const Op*> ops(entries_.size());
  std::ranges::transform(entries_, ops.begin(), &Entry::op);
  return ops;
}

const Op* Registry::find_op(std::string_view name) const {
  const std::scoped_lock lock(mutex);
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.op->name() == name; });
  return found == entries_.end() ? nullptr : found->op;
}

std::vector<const Implementation*> Registry::implementations(const Op& op) const {
  const std::scoped_lock lock(mutex);
  const auto found = std::ranges::find(entries_, &op, &Entry::op);
  return found == entries_.end() ? std::vector<const Implementation*>() : found->implementations;
}

std::vector<const Implementation*> Registry::implementations(const Case& c) const {
  // Torch has too few ops on FP8 to validate any other op with it.
  const auto has_unknown_dtype = [&](const TensorSpec& spec) {
    return spec.defined() && (dtype_name(spec.dtype).empty() ||
                              (c10::isFloat8Type(spec.dtype) && c.op->name() != "scaled_mm"));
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
    return (traits.device != c.device.type() && traits.device != kAnyDevice) ||
           (c.exact && !traits.exact) || !implementation->supports(c);
  });
  return found;
}

}  // namespace simmer
