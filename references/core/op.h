#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "references/core/case.h"
#include "references/core/operands.h"

namespace simmer {

/// What a case cannot avoid doing.
struct Work {
  double flops = 0;
  double bytes = 0;           // each operand moved once
  bool tensor_cores = false;  // whether the flops may run on them
};

/// Numbers that tell the cost model about a case or a candidate, each roughly within [-3, 3].
using Features = c10::SmallVector<float, 16>;

/// One kind of generated data.
struct Probe {
  std::string name;
  bool exact = false;  // every intermediate is representable, so no error at all is allowed
};

/// One result as the reference computes it.
struct Truth {
  at::Tensor value;
  at::Tensor magnitude;  // √Σterms² where the result is a sum, which scales its rounding error
};

/// An index along which an op's results are independent of one another, so that the reference can
/// compute a few of them without the rest.
struct Axis {
  static constexpr int kAbsent = -1;

  std::int64_t extent = 0;
  std::vector<int> input_dims;   // its dimension in each input, or kAbsent
  std::vector<int> result_dims;  // and in each result
};

/// The definition of an op. Immutable and thread-safe; ops live as long as the process.
///
/// An op's results are what exercise() returns, followed by its destinations. Every method but
/// accepts() takes only cases that accepts() has taken, and all run under a Bypass.
class Op {
 public:
  using Run = c10::function_ref<Outputs(const Call&)>;

  Op(std::string name, std::vector<std::string> attribute_names)
      : name_(std::move(name)), attribute_names_(std::move(attribute_names)) {}
  virtual ~Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  const std::string& name() const { return name_; }
  const std::vector<std::string>& attribute_names() const { return attribute_names_; }
  /// Ops of one family share what the cost model learns.
  virtual std::string family() const { return name_; }

  /// False for an invalid call, which stock must get so that it raises its own error, and for one
  /// that the reference does not cover.
  virtual bool accepts(const Case& c) const = 0;
  /// Whether the process-wide settings are still those in the case, so that stock() is its stock.
  virtual bool settings_hold(const Case& /*c*/) const { return true; }
  /// Names the cases that run every implementation down the same code path as this one.
  virtual std::string class_of(const Case& c) const = 0;
  virtual Work work(const Case& c) const = 0;
  virtual Features features(const Case& /*c*/) const { return {}; }

  /// PyTorch's own implementation.
  virtual Outputs stock(const Call& call) const = 0;
  /// What a trial checks and times. An op with a backward pass of its own adds that here.
  virtual Outputs exercise(const Call& call, Run run) const { return run(call); }

  /// The first is ordinary data, which is also used for timing.
  virtual std::vector<Probe> probes(const Case& c) const = 0;
  /// Fills the inputs, which have the case's layouts, and sets the scalars.
  virtual void generate(const Case& c, int probe, Operands& operands,
                        at::Generator& random) const = 0;
  virtual std::vector<Axis> axes(const Case& /*c*/) const { return {}; }
  /// The results for floating inputs given in fp64 and cut down along axes(). Writes nothing.
  virtual std::vector<Truth> reference(const Case& c, const Operands& operands) const = 0;

 private:
  std::string name_;
  std::vector<std::string> attribute_names_;
};

}  // namespace simmer
