#pragma once

#include <ATen/core/function_schema.h>

#include <functional>
#include <optional>
#include <string>

#include "references/core/op.h"
#include "runtime/custom/arguments.h"

namespace simmer::runtime {

/// How an op looks to an implementation from outside Simmer, which returns new tensors.
struct Signature {
  const Op& (*op)() = nullptr;
  /// The dispatcher op that leads to it, such as "aten::mm".
  std::string entry;
  /// What an implementation takes and returns; by default the entry's schema.
  std::string schema;
  /// The entry's arguments for `simmer try`.
  std::string example;
  /// Whether the op is served above autograd, so that an implementation records its own graph.
  bool records_graph = false;
  /// False for a case that the arguments do not describe, or that a trial cannot check in full.
  bool (*is_open)(const Case&) = nullptr;
  std::function<Arguments(const Call&)> arguments;

  c10::FunctionSchema parsed_schema() const;
};

/// At namespace scope, opens an op of Simmer's to implementations from outside.
struct Opened {
  explicit Opened(Signature signature) noexcept;
};

/// Throws for an op that takes no implementation from outside.
const Signature& required_signature(const Op& op);

/// The attribute that is not zero where the op's results include gradients, if it has one.
std::optional<std::size_t> gradient_attribute(const Op& op);

}  // namespace simmer::runtime
