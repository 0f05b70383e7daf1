#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/custom/parameter.h"
#include "runtime/custom/user_function.h"

namespace simmer::runtime {

/// An op that is defined at run time by a reference: a user's, or torch's own kernel (aten_op.h).
/// Its stock is the reference in the call's dtypes, its truth the reference in fp64, and its
/// gradients are autograd's.
///
/// Its attributes are its arguments other than tensors, then a bit for each input that needs a
/// gradient, then the autocast and TF32 settings.
class DefinedOp final : public Op {
 public:
  struct Definition {
    std::string name;
    std::string family;
    c10::FunctionSchema schema;
    UserFunction reference;
    UserFunction truth;  // the reference again, kept from narrowing to fp32 where that can be done
    UserFunction constrain;
    std::string example;
    std::string fingerprint;
    bool is_aten = false;
    bool records_graph = true;
  };

  static constexpr const char* kWatched =
      "the call is being traced or transformed, or has a tensor subclass";

  /// Throws for a schema or a function that an op cannot have.
  explicit DefinedOp(Definition definition);

  bool is_aten() const { return definition_.is_aten; }
  const std::string& fingerprint() const { return fingerprint_; }
  /// For an op of ATen's, whose implementations bring that function.
  void constrain_with(UserFunction constrain) const;
  /// Why no implementation may serve the case; empty if one may.
  std::string objection(const Case& c) const;

  /// A user's call. Returns nothing if the reference must serve it.
  Outputs call(c10::ArrayRef<c10::IValue> arguments) const;
  /// The same, for arguments that the dispatcher has checked.
  Outputs serve(c10::ArrayRef<c10::IValue> arguments) const;
  Outputs call_reference(const Arguments& arguments) const;

  bool accepts(const Case& c) const override { return objection(c).empty(); }
  bool settings_hold(const Case& c) const override;
  void apply_settings(const Case& c) const override;
  std::string class_of(const Case& c) const override;
  Work work(const Case& c) const override;
  Outputs exercise(const Call& call, Run run) const override;
  void generate(const Case& c, int probe, Operands& operands, at::Generator& random) const override;
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override;

  std::string text_of(std::size_t attribute, std::int64_t value) const override;
  std::int64_t value_of(std::size_t attribute, std::string_view text) const override;

 private:
  enum Setting : std::uint8_t { kGrad, kAutocast, kTf32 };

  std::int64_t setting(std::span<const std::int64_t> attributes, Setting which) const {
    return attributes[values_.size() + which];
  }
  Arguments arguments_of(const Call& call) const {
    return declaration().overloads.front()->arguments(call);
  }
  UserFunction constraint() const;
  Outputs with_gradients(const Call& call, Run run) const;

  Definition definition_;
  std::vector<Parameter> parameters_;
  std::vector<Parameter> values_;
  std::string fingerprint_;
  mutable std::mutex mutex_;
  mutable UserFunction constrain_;
};

/// Tensors, or one list of them.
bool returns_tensors(const c10::FunctionSchema& schema);
bool returns_list(const c10::FunctionSchema& schema);

/// The attribute that is not zero where the op's results include gradients, if it has one.
std::optional<std::size_t> gradient_attribute(const Op& op);

/// Throws unless `name` can stand in SIMMER_FORCE and in a record.
void require_name(const std::string& name, const char* of_what);

}  // namespace simmer::runtime
