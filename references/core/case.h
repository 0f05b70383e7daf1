#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "references/core/call.h"
#include "references/core/tensor_spec.h"

namespace simmer {

class Op;

/// A tensor of the caller's that the op writes.
struct Destination {
  static constexpr int kSeparate = -1;

  TensorSpec spec;
  int alias = kSeparate;  // the first input that is this very tensor

  bool operator==(const Destination&) const = default;
};

/// Everything about a call but its data and its scalars.
struct Case {
  const Op* op = nullptr;
  c10::Device device = c10::kCPU;
  std::vector<TensorSpec> inputs;
  std::vector<Destination> destinations;
  std::vector<std::int64_t> attributes;
  bool exact = false;  // only implementations that equal stock bit for bit may serve

  /// `call` must be one for which CaseKey::build succeeds.
  static Case of(const Op& op, const Call& call);
  /// The inverse of text(). Throws std::invalid_argument.
  static Case parse(const Op& op, c10::Device device, std::string_view text);

  /// For example "bf16[64,32] bf16[32,8]:[1,32] -> bf16[64,8] tf32=1". Zero attributes are left
  /// out, and a destination that is input 2 reads "#2".
  std::string text() const;

  bool operator==(const Case&) const = default;
};

/// The first input that is the very same view as `destination`, or Destination::kSeparate.
int alias_of(const at::Tensor& destination, const Call& call);

}  // namespace simmer
