#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "references/core/case.h"
#include "references/core/operands.h"

namespace simmer {

class Overload;
struct BoundCall;

/// What a case cannot avoid doing.
struct Work {
  double flops = 0;
  double bytes = 0;           // each operand moved once
  bool tensor_cores = false;  // whether the flops may run on them
};

/// Numbers that tell the cost model about a case or a candidate, each roughly within [-3, 3].
using Features = c10::SmallVector<float, 16>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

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

using Overloads = std::vector<std::shared_ptr<const Overload>>;

/// What an op is called and how it is reached. Its hooks, stock call, case key, operator, users'
/// implementations, tests and row in the docs all come from this.
struct Declaration {
  std::string name;
  /// Ops of one family share what the cost model learns. By default an op is a family of its own.
  std::string family;
  /// How many inputs each call has, absent ones included; 0 if that varies.
  int inputs = 0;
  std::vector<std::string> attributes;
  /// Users' implementations take and return what the first one does.
  Overloads overloads;
  /// A call whose largest operand is smaller goes straight to stock: its launch is its whole cost.
  std::int64_t fewest_elements = 0;
  /// Whether calls on the CPU are intercepted even before a user has added an implementation.
  bool on_cpu = false;
  /// Whether the op is served above autograd, so that an implementation records its own graph.
  bool records_graph = false;
  /// Whether a case only stands for the job's calls, so that no trial or review can get their data.
  bool is_representative = false;
  /// The first is ordinary data, which is also used for timing.
  std::vector<Probe> probes;
  /// A case for tests and `simmer bench`, with the extents m, n and k and the floating dtype left
  /// open, as in "[m,n] i64[m]".
  std::string typical;
  /// If `simmer try` is not to call the first overload: an operator that leads to it, for a
  /// backward op through its gradient.
  std::string entry;
  /// Arguments for either.
  std::string example;
  /// PyTorch's OpInfo entries that lead to the op, or for a backward op to its forward pass.
  std::vector<std::string> opinfo;

  /// That of the op's backward pass, which is the same but for these.
  Declaration backward(int own_inputs, Overloads own_overloads, std::string own_typical) const;
};

/// The definition of an op. Thread-safe; ops live as long as the process.
///
/// An op's results are what exercise() returns, followed by its destinations. Every method but
/// admit() and accepts() takes only cases that accepts() has taken, and all run under a Bypass.
class Op {
 public:
  using Run = c10::function_ref<Outputs(const Call&)>;

  explicit Op(Declaration declaration);
  virtual ~Op() = default;
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  const Declaration& declaration() const { return declaration_; }
  const std::string& name() const { return declaration_.name; }
  const std::string& family() const { return declaration_.family; }
  const std::vector<std::string>& attribute_names() const { return declaration_.attributes; }
  /// An attribute's value as one word, the same in every process.
  virtual std::string text_of(std::size_t attribute, std::int64_t value) const;
  /// The inverse. Throws std::invalid_argument.
  virtual std::int64_t value_of(std::size_t attribute, std::string_view text) const;
  Case typical_case(c10::Device device, at::ScalarType dtype, std::int64_t m, std::int64_t n,
                    std::int64_t k) const;

  /// Whether a user has added an implementation, which may gain where Simmer's own cannot.
  bool is_extended() const { return is_extended_.load(std::memory_order_relaxed); }
  void note_extension() const { is_extended_ = true; }

  /// Adds the user's settings to an intercepted call. False sends it to stock unseen. Must be
  /// quick.
  virtual bool admit(BoundCall& /*call*/) const { return true; }
  /// False for an invalid call, which stock must get so that it raises its own error, and for one
  /// that the reference does not cover.
  virtual bool accepts(const Case& c) const = 0;
  /// Whether the process-wide settings are still those in the case, so that stock() is its stock.
  virtual bool settings_hold(const Case& c) const;
  /// Makes them so as far as torch allows, for a process that runs no job.
  virtual void apply_settings(const Case& /*c*/) const {}
  /// Whether stock searches for its kernels on the job's threads, so that it may be faster there
  /// than in a trial.
  virtual bool stock_searches(const Case& /*c*/) const { return false; }
  /// Names the cases that run every implementation down the same code path as this one.
  virtual std::string class_of(const Case& c) const = 0;
  virtual Work work(const Case& c) const = 0;
  virtual Features features(const Case& /*c*/) const { return {}; }

  /// PyTorch's own implementation: by default, the first overload that fits the call.
  virtual Outputs stock(const Call& call) const;
  /// What a trial checks and times. An op with a backward pass of its own adds that here.
  virtual Outputs exercise(const Call& call, Run run) const { return run(call); }

  virtual std::vector<Probe> probes(const Case& /*c*/) const { return declaration_.probes; }
  /// Fills the inputs, which have the case's layouts, and sets the scalars.
  virtual void generate(const Case& c, int probe, Operands& operands,
                        at::Generator& random) const = 0;
  virtual std::vector<Axis> axes(const Case& /*c*/) const { return {}; }
  /// What reference() needs to know of the whole operands, as a mean loss needs the number of rows.
  /// They come in their own dtypes, and it finds these tensors after its inputs.
  virtual std::vector<at::Tensor> totals(const Case& /*c*/, const Operands& /*whole*/) const {
    return {};
  }
  /// The results for floating inputs given in fp64 and cut down along axes(). Writes nothing.
  virtual std::vector<Truth> reference(const Case& c, const Operands& operands) const = 0;

 protected:
  /// Whether the case has the declared number of inputs, and writes none of the caller's tensors.
  bool is_functional(const Case& c) const {
    return std::ssize(c.inputs) == declaration_.inputs && c.destinations.empty();
  }

 private:
  Declaration declaration_;
  mutable std::atomic<bool> is_extended_ = false;
};

/// Adds one of Simmer's own ops to the built-in registry, and defines its operators.
const Op& declare(std::unique_ptr<const Op> op);

template <typename T, typename... Arguments>
const Op& declare(Declaration declaration, Arguments... arguments) {
  return declare(std::make_unique<const T>(std::move(declaration), arguments...));
}

/// The op of that name in the built-in registry. Throws an error that lists the ops.
const Op& op_named(std::string_view name);

}  // namespace simmer
