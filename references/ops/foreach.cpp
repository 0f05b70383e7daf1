#include "references/ops/foreach.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "references/core/aten.h"
#include "references/support/exact_probes.h"
#include "references/support/list_call.h"

namespace simmer {
namespace {

using at::Tensor;

class ForeachOp final : public Op {
 public:
  /// `varies` says that each place has a scalar of its own.
  ForeachOp(Declaration declaration, int lists, bool has_factor, bool varies)
      : Op(std::move(declaration)), lists_(lists), has_factor_(has_factor), varies_(varies) {}

  int lists() const { return lists_; }
  int factors() const { return has_factor_ ? 1 : 0; }
  int places(std::size_t inputs) const { return (static_cast<int>(inputs) - factors()) / lists_; }

  bool accepts(const Case& c) const override {
    const int count = places(c.inputs.size());
    if (count < 1 || count > ForeachBatch::kMostPlaces ||
        std::ssize(c.inputs) != (count * lists_) + factors() ||
        std::ssize(c.destinations) != (declaration().overloads[0]->fits({}, true) ? count : 0)) {
      return false;
    }
    const TensorSpec& first = c.inputs.front();
    for (int place = 0; place < std::ssize(c.destinations); ++place) {
      if (c.destinations[place].alias != place) {
        return false;
      }
    }
    return is_training_dtype(first.dtype) && first.dim() > 0 && first.is_contiguous() &&
           first.alignment == kFullAlignment && first.numel() % ForeachBatch::kPack == 0 &&
           std::ranges::count(c.inputs, first) == std::int64_t{count} * lists_ &&
           (factors() == 0 || (c.inputs.back().dim() == 0 && c.inputs.back().dtype == first.dtype));
  }

  std::string class_of(const Case& c) const override {
    return name() + " " + std::string(dtype_name(c.inputs.front().dtype));
  }

  Work work(const Case& c) const override {
    const ForeachBatch batch(c);
    const auto elements = static_cast<double>(batch.places * batch.tensor.numel());
    return {elements, elements * static_cast<double>((lists_ + 1) * batch.tensor.element_size())};
  }

  Features features(const Case& c) const override {
    const ForeachBatch batch(c);
    return {(std::log2(static_cast<float>(batch.places * batch.tensor.numel())) - 25) / 2,
            static_cast<float>(lists_ - 1), static_cast<float>(batch.tensor.element_size() == 2)};
  }

  std::vector<Probe> probes(const Case& /*c*/) const override {
    std::vector<Probe> probes = exact_probes();
    if (name() == "foreach_addcmul") {
      probes.push_back({"normal data, unscaled"});  // stock then rounds once less
    }
    return probes;
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    // On both sides of a half, where lerp changes its formula.
    constexpr std::array kScalars{0.1, -1.7, 0.7, 1.0};
    fill_for_exact_probe(probe % static_cast<int>(exact_probes().size()), operands, random);
    operands.scalars.clear();
    for (int place = 0; place < places(c.inputs.size()); ++place) {
      operands.scalars.push_back(kScalars.at(probe) * (varies_ ? 1 + place : 1));
    }
  }

  std::vector<Axis> axes(const Case& c) const override {
    Axis axis{c.inputs.front().sizes.front(), std::vector(c.inputs.size(), 0),
              std::vector(places(c.inputs.size()), 0)};
    axis.input_dims.back() = factors() == 0 ? 0 : Axis::kAbsent;
    return {axis};
  }

  /// These ops are exact, so stock itself defines them.
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    Operands wide = operands;
    wide.destinations.clear();
    for (std::size_t place = 0; place < c.destinations.size(); ++place) {
      wide.destinations.push_back(wide.inputs[place] = wide.inputs[place].clone());
    }
    std::vector<Truth> truths;
    Outputs results = stock(wide.call());
    results.append(wide.destinations.begin(), wide.destinations.end());
    for (const Tensor& result : results) {
      truths.push_back({result});
    }
    return truths;
  }

 private:
  int lists_;
  bool has_factor_;
  bool varies_;
};

using Scalars = c10::ArrayRef<at::Scalar>;

/// Those of `items` whose place is not done.
template <typename Item>
std::vector<Item> rest_of(c10::ArrayRef<Item> items, const std::vector<bool>& done) {
  std::vector<Item> rest;
  for (std::size_t place = 0; place < items.size(); ++place) {
    if (!done[place]) {
      rest.push_back(items[place]);
    }
  }
  return rest;
}

/// An argument that is no list goes to stock as it is.
template <typename Argument>
Argument rest_of(const Argument& argument, const std::vector<bool>& /*done*/) {
  return argument;
}

/// The arguments are lists, followed by a scalar, a list of scalars or a factor. Other overloads
/// than the one that is hooked round differently.
template <typename Stock, typename Schema = typename Stock::schema>
class ListOverload;

template <typename Stock, typename Result, typename... Parameters>
class ListOverload<Stock, Result(Parameters...)> final : public detail::AtenOverloadBase {
 public:
  static constexpr bool kWrites = std::is_void_v<Result>;
  static constexpr int kLists = (int{std::is_same_v<Parameters, at::TensorList>} + ...);
  static constexpr bool kHasFactor = (std::is_same_v<Parameters, const Tensor&> || ...);
  static constexpr bool kVaries = (std::is_same_v<Parameters, Scalars> || ...);

  ListOverload()
      : AtenOverloadBase(Stock::name, Stock::overload_name,
                         std::vector(sizeof...(Parameters), true),
                         kWrites ? role::Writes::kAlways : role::Writes::kNever, {}) {}

  Arguments arguments(const Call& call) const override {
    return {parameters_of(call).lists[0]};  // only an op of one list is functional
  }

  Outputs call(const Call& call) const override {
    const Owned owned = parameters_of(call);
    const auto run = [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
      return Stock::call(owned.template get<Parameters, kIndex>()...);
    };
    if constexpr (kWrites) {
      run(std::index_sequence_for<Parameters...>());
      return {};
    } else {
      const std::vector<Tensor> results = run(std::index_sequence_for<Parameters...>());
      return {results.begin(), results.end()};
    }
  }

  bool is_overridden(c10::DispatchKey backend) const override {
    return simmer::is_overridden<Stock>(backend);
  }

  c10::KernelFunction hook(const Op& op) const override {
    return c10::KernelFunction::makeFromUnboxedLambda(
        [&op](c10::DispatchKeySet keys, Parameters... arguments) {
          return serve(op, below_hook(keys), arguments...);
        });
  }

 private:
  struct Owned {
    template <typename Parameter, std::size_t kIndex>
    Parameter get() const {
      if constexpr (kIndex < kLists) {
        return lists[kIndex];
      } else if constexpr (kHasFactor) {
        return factor;
      } else if constexpr (kVaries) {
        return scalars;
      } else {
        return scalars.at(0);
      }
    }

    std::array<std::vector<Tensor>, kLists> lists;
    std::vector<at::Scalar> scalars;
    Tensor factor;
  };

  static Owned parameters_of(const Call& call) {
    Owned owned{.scalars = {call.scalars.begin(), call.scalars.end()},
                .factor = *call.inputs.back()};
    const std::size_t places = (call.inputs.size() - (kHasFactor ? 1 : 0)) / kLists;
    for (std::size_t i = 0; i < places * kLists; ++i) {
      owned.lists.at(i / places).push_back(*call.inputs[i]);
    }
    return owned;
  }

  static Result serve(const Op& op, c10::DispatchKeySet keys, Parameters... arguments) {
    // For lists it is the kernel that tells autograd of a write, which stock's lerp does not do.
    ListCall call{.writes = kWrites,
                  .bumps_versions = !std::is_same_v<Stock, aten::_foreach_lerp__Scalar>};
    std::vector<Tensor> results;
    std::vector<bool> done;
    if (const c10::DispatchKey backend = backend_of(keys);
        is_intercepted(op, backend) && router.wants(backend) && (call.take(arguments) && ...) &&
        !simmer::is_overridden<Stock>(backend)) {
      done = call.serve(op, results);
    }
    if (done.empty()) {
      return Stock::redispatch(keys, arguments...);
    }
    const bool has_rest = std::ranges::count(done, false) > 0;
    if constexpr (kWrites) {
      if (has_rest) {
        Stock::redispatch(keys, rest_of(arguments, done)...);
      }
    } else {
      std::vector<Tensor> others =
          has_rest ? Stock::redispatch(keys, rest_of(arguments, done)...) : Result();
      auto next = others.begin();
      for (std::size_t place = 0; place < results.size(); ++place) {
        if (!done[place]) {
          results[place] = std::move(*next++);
        }
      }
      return results;
    }
  }
};

template <typename Stock>
const Op* declare_foreach(const char* name) {
  using List = ListOverload<Stock>;
  std::string typical = "[m,n]";
  for (int list = 1; list < List::kLists; ++list) {
    typical += " [m,n]";
  }
  typical += c10::str(List::kHasFactor ? " []" : "", List::kWrites ? " -> #0" : "");
  return &declare<ForeachOp>({.name = name,
                              .family = "foreach",
                              .overloads = {std::make_shared<List>()},
                              .typical = typical},
                             List::kLists, List::kHasFactor, List::kVaries);
}

const std::array kForeachOps{declare_foreach<aten::_foreach_add__Scalar>("foreach_add"),
                             declare_foreach<aten::_foreach_add__List>("foreach_add_list"),
                             declare_foreach<aten::_foreach_mul__Scalar>("foreach_mul"),
                             declare_foreach<aten::_foreach_mul__Tensor>("foreach_mul_by_tensor"),
                             declare_foreach<aten::_foreach_div__ScalarList>("foreach_div"),
                             declare_foreach<aten::_foreach_lerp__Scalar>("foreach_lerp"),
                             declare_foreach<aten::_foreach_addcmul__Scalar>("foreach_addcmul"),
                             declare_foreach<aten::_foreach_addcdiv__ScalarList>("foreach_addcdiv"),
                             declare_foreach<aten::_foreach_sqrt>("foreach_sqrt")};

const ForeachOp& op_of(const Case& c) { return static_cast<const ForeachOp&>(*c.op); }

}  // namespace

ForeachBatch::ForeachBatch(const Case& c)
    : has_factor(op_of(c).factors() > 0),
      lists(op_of(c).lists()),
      places(op_of(c).places(c.inputs.size())),
      tensor(c.inputs.front()) {}

}  // namespace simmer
