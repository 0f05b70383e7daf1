// What each argument of an ATen op is to a Call. A role is a type with two static functions:
// take() adds the argument to a call, or returns false if only stock can judge it, and give() makes
// the argument again from a call. An op's file may add roles of its own.

#pragma once

#include <c10/core/Scalar.h>
#include <c10/core/SymIntArrayRef.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>

#include "references/core/overload.h"

namespace simmer::role {

enum class Writes : std::uint8_t { kNever, kPerhaps, kAlways };

/// The defaults of a role.
struct Role {
  static constexpr Writes kWrites = Writes::kNever;
  static constexpr bool kIsShown = true;   // to users' implementations
  static constexpr bool kIsDense = false;  // another layout is copied first

  static bool is_open(const Case& /*c*/) { return true; }
};

/// Empty for what is symbolic.
inline std::optional<std::int64_t> integer_of(std::int64_t value) { return value; }
inline std::optional<std::int64_t> integer_of(const c10::SymInt& value) {
  return value.maybe_as_int();
}
inline std::optional<c10::IntArrayRef> integers_of(c10::IntArrayRef values) { return values; }
inline std::optional<c10::IntArrayRef> integers_of(c10::SymIntArrayRef values) {
  return c10::asIntArrayRefSlowOpt(values);
}

/// Empty for what only stock can judge: a value that is no real number, that a double would round,
/// or that is finite and beyond `largest`.
inline std::optional<double> real_of(const c10::Scalar& scalar, double largest) {
  constexpr double kLargestExactInteger = 0x1p53 - 1;
  if (scalar.isSymbolic() || scalar.isComplex() || scalar.isBoolean()) {
    return std::nullopt;
  }
  const double value = scalar.toDouble();
  const double limit = scalar.isFloatingPoint() ? largest : std::min(largest, kLargestExactInteger);
  return std::abs(value) <= limit || std::isinf(value) ? std::optional(value) : std::nullopt;
}

/// The real number that torch has wrapped as this tensor. Empty for any other kind.
inline std::optional<c10::Scalar> unwrapped(const at::Tensor& number) {
  if (number.is_cpu() && number.scalar_type() == at::kDouble) {
    return *number.const_data_ptr<double>();
  }
  if (number.is_cpu() && number.scalar_type() == at::kLong) {
    return *number.const_data_ptr<std::int64_t>();
  }
  return std::nullopt;
}

template <int kIndex>
struct Input : Role {
  static bool take(const at::Tensor& tensor, BoundCall& call) {
    call.set_input(kIndex, tensor);
    return tensor.defined();
  }
  static bool take(const std::optional<at::Tensor>& tensor, BoundCall& call) {
    call.set_input(kIndex, tensor ? *tensor : BoundCall::kAbsent);
    return true;
  }
  static const at::Tensor& give(const Call& call) { return *call.inputs[kIndex]; }
};

/// An input of which stock too would first make a contiguous copy. The hook makes it, so that it is
/// made once whichever serves.
template <int kIndex>
struct DenseInput : Input<kIndex> {
  static constexpr bool kIsDense = true;
};

struct Output : Role {
  static constexpr Writes kWrites = Writes::kAlways;

  static bool take(const at::Tensor& tensor, BoundCall& call) {
    call.add_destination(tensor);
    return tensor.defined();
  }
  static const at::Tensor& give(const Call& call) { return *call.destinations.front(); }
};

template <int kIndex>
struct InPlace : Output {
  static bool take(const at::Tensor& tensor, BoundCall& call) {
    return Input<kIndex>::take(tensor, call) && Output::take(tensor, call);
  }
};

template <int kIndex>
struct Integer : Role {
  static bool take(const auto& argument, BoundCall& call) {
    const auto value = integer_of(argument);
    call.attributes[kIndex] = value.value_or(0);
    return value.has_value();
  }
  static std::int64_t give(const Call& call) { return call.attributes[kIndex]; }
};

template <int kIndex>
struct Flag : Integer<kIndex> {
  static bool give(const Call& call) { return call.attributes[kIndex] != 0; }
};

/// Some bools, as the bits of one attribute.
template <int kIndex, std::size_t kCount>
struct Mask : Role {
  static bool take(std::array<bool, kCount> mask, BoundCall& call) {
    for (std::size_t bit = 0; bit < kCount; ++bit) {
      call.attributes[kIndex] |= mask[bit] ? 1 << bit : 0;
    }
    return true;
  }
  static std::array<bool, kCount> give(const Call& call) {
    std::array<bool, kCount> mask{};
    for (std::size_t bit = 0; bit < kCount; ++bit) {
      mask[bit] = ((call.attributes[kIndex] >> bit) & 1) != 0;
    }
    return mask;
  }
};

/// Two attributes, from a list that has a value for each direction or one for both.
template <int kIndex>
struct Pair : Role {
  static bool take(const auto& argument, BoundCall& call) {
    const auto values = integers_of(argument);
    if (!values || values->empty() || values->size() > 2) {
      return false;
    }
    call.attributes[kIndex] = values->front();
    call.attributes[kIndex + 1] = values->back();
    return true;
  }
  static c10::DimVector give(const Call& call) {
    return {call.attributes[kIndex], call.attributes[kIndex + 1]};
  }
};

/// A number that may differ between the calls of a case.
template <int kIndex>
struct Real : Role {
  static bool take(double value, BoundCall& call) {
    call.set_scalar(kIndex, value);
    return true;
  }
  static double give(const Call& call) { return call.scalars[kIndex]; }
};

/// Only calls with this value are served.
template <auto kValue>
struct Only : Role {
  static bool take(const auto& argument, BoundCall& /*call*/) { return argument == kValue; }
  static auto give(const Call& /*call*/) { return kValue; }
};

/// Only calls with this value in both directions.
template <std::int64_t kValue>
struct OnlyPair : Role {
  static bool take(const auto& argument, BoundCall& /*call*/) {
    const auto values = integers_of(argument);
    return values && (values->equals({kValue}) || values->equals({kValue, kValue}));
  }
  static c10::DimVector give(const Call& /*call*/) { return {kValue, kValue}; }
};

/// Only calls without this optional argument.
struct None : Role {
  static bool take(const auto& argument, BoundCall& /*call*/) { return !argument.has_value(); }
  static std::nullopt_t give(const Call& /*call*/) { return std::nullopt; }
};

/// Only calls along the last dimension of the first input.
struct LastDim : Role {
  static bool take(std::int64_t dim, BoundCall& call) {
    return dim == -1 || dim == call.input(0).dim() - 1;
  }
  static std::int64_t give(const Call& /*call*/) { return -1; }
};

/// A dtype that is the first input's, or else kOther, which sets the attribute.
template <int kIndex, at::ScalarType kOther>
struct Conversion : Role {
  static bool take(std::optional<at::ScalarType> dtype, BoundCall& call) {
    const bool converts = dtype && dtype != call.input(0).scalar_type();
    call.attributes[kIndex] = converts ? 1 : 0;
    return !converts || dtype == kOther;
  }
  static at::ScalarType give(const Call& call) {
    return call.attributes[kIndex] != 0 ? kOther : call.inputs[0]->scalar_type();
  }
};

/// An argument that users' implementations do not get. They serve no case in which it has set the
/// attribute kIndex.
template <typename Shown, int kIndex = -1>
struct Hidden : Shown {
  static constexpr bool kIsShown = false;

  static bool is_open(const Case& c) { return kIndex < 0 || c.attributes[kIndex] == 0; }
};

}  // namespace simmer::role
