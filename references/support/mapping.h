#pragma once

#include <string>
#include <vector>

#include "references/core/op.h"
#include "references/support/loop.h"

namespace simmer {

/// A case in which each result is a function of one element of some inputs, and of the scalars.
struct Mapping {
  /// The name of a function in references/chain/function.cpp. Its operands a, b and c are a loop's
  /// inputs followed by the call's scalars.
  std::string formula;
  /// Stock casts the tensors to this, computes in fp32, and rounds to this again.
  at::ScalarType common = at::ScalarType::Undefined;
  /// Whether the formula takes the reciprocal of the first scalar in its place.
  bool inverts_scalar = false;
  /// The destination, or the new tensor with the strides that stock gives it.
  TensorSpec result;
  /// Between them, they write each result once.
  std::vector<Loop> loops;
};

/// What the copies and the elementwise ops share.
class MappingOp : public Op {
 public:
  explicit MappingOp(Declaration declaration);

  virtual Mapping mapping(const Case& c) const = 0;

  std::string class_of(const Case& c) const final;
  Work work(const Case& c) const final;
  Features features(const Case& c) const final;
  void generate(const Case& c, int probe, Operands& operands, at::Generator& random) const final;
  std::vector<Axis> axes(const Case& c) const final;

 private:
  /// Whether elements change their index along a dimension of the result.
  virtual bool moves_along(const Case& /*c*/, int /*dim*/) const { return false; }
  virtual std::vector<double> probe_scalars(const Case& /*c*/, int /*probe*/) const { return {}; }
};

}  // namespace simmer
