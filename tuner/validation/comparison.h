#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "references/core/op.h"
#include "tuner/trial/trial_context.h"
#include "tuner/validation/error_rule.h"

namespace simmer::tuner {

enum class Standard : std::uint8_t {
  kStocksBits,  // an exact implementation
  kNoError,     // an exact probe
  kErrorRule,
  kErrorRuleOnLiveData  // where a result may lie just at the edge of overflow
};

/// Judges a candidate's results against stock's and the truth, over one or more runs.
///
/// The two are compared everywhere. The fp64 reference then computes a piece that includes the
/// place where they differ most, so no wrong element can hide outside it.
class Comparison {
 public:
  Comparison(const Case& c, Standard standard, TrialContext& context, std::mt19937_64& random)
      : case_(c), standard_(standard), context_(context), random_(random) {}

  void add(const Operands& operands, const std::vector<at::Tensor>& stock,
           const std::vector<at::Tensor>& candidate);

  std::optional<Breach> breach() const;
  bool is_grossly_off() const;
  /// The greatest ratio of an error to its limit under the error rule.
  double error_to_limit() const;
  /// Whether each result has had enough elements for the error rule.
  bool has_enough() const;

 private:
  /// Stock's results, with the truth wherever stock has a NaN and the candidate has none.
  std::vector<at::Tensor> without_stray_nans(const Operands& operands,
                                             std::vector<at::Tensor> stock,
                                             const std::vector<at::Tensor>& candidate);
  bool have_same_bits(const std::vector<at::Tensor>& stock,
                      const std::vector<at::Tensor>& candidate);
  void compare(const Operands& operands, const std::vector<at::Tensor>& stock,
               const std::vector<at::Tensor>& candidate);
  /// The flat index at which they differ most, if they differ in a way that the reference must
  /// judge.
  std::optional<std::int64_t> worst_difference(std::size_t result, const at::Tensor& stock,
                                               const at::Tensor& candidate);
  void judge(std::size_t result, const Truth& truth, const at::Tensor& stock,
             const at::Tensor& candidate);
  void fail(std::size_t result, const std::string& fault);
  template <typename T>
  T read(const at::Tensor& scalar);

  const Case& case_;
  Standard standard_;
  TrialContext& context_;
  std::mt19937_64& random_;
  std::optional<Breach> fault_;
  std::vector<ErrorStats> errors_;
  std::int64_t fewest_elements_ = 0;
};

}  // namespace simmer::tuner
