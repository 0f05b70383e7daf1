#include "references/ops/indexing.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "references/core/aten.h"
#include "references/support/exact_probes.h"
#include "references/support/rows.h"

namespace simmer {
namespace indexing {
namespace {

using at::Tensor;
using Action = Indexing::Action;
using enum Indexing::Input;
using enum Indexing::Attribute;

/// How an op takes its indices.
enum class Form : std::uint8_t {
  kVector,     // a row for each
  kSubscript,  // as in table[:, indices]: of any shape, and perhaps negative
  kElements    // one for each value
};

/// All of a tensor's memory, which can be filled however its elements overlap.
Tensor memory_of(const Tensor& tensor) {
  return tensor.as_strided({span_of(tensor.sizes(), tensor.strides())}, {1});
}

class IndexingOp : public Op {
 public:
  IndexingOp(Declaration declaration, Form form) : Op(std::move(declaration)), form_(form) {}

  Form form() const { return form_; }
  bool reads() const { return declaration().inputs == kValues; }

  /// Those that the values have, or that they must have.
  c10::DimVector value_sizes(const Case& c) const {
    if (form_ == Form::kElements) {
      return c.inputs[kIndices].sizes;
    }
    c10::DimVector sizes = c.inputs[kTable].sizes;
    const c10::DimVector& inserted = c.inputs[kIndices].sizes;
    sizes.insert(sizes.erase(sizes.begin() + c.attributes[kDim]), inserted.begin(), inserted.end());
    return sizes;
  }

  bool accepts(const Case& c) const override {
    if (std::ssize(c.inputs) != declaration().inputs ||
        !std::ranges::all_of(c.inputs, &TensorSpec::defined) || !has_fitting_indices(c) ||
        (!reads() && c.inputs[kValues].sizes != value_sizes(c))) {
      return false;
    }
    const Indexing problem(c);
    return problem.dims.size() <= Indexing::kMostDims && !problem.table.is_huge() &&
           !problem.indices.is_huge() && !problem.values.is_huge() &&
           problem.values.numel() <= std::numeric_limits<std::int32_t>::max();
  }

  std::string class_of(const Case& c) const override {
    const Indexing problem(c);
    std::string text = fmt::format(
        "{} {} {} {}{}", name(), rows::class_of(problem.table, problem.dims.back().size),
        dtype_name(problem.indices.dtype), rows::is_like_new(problem.values) ? "" : "view ",
        problem.action == Action::kAdd ? "adding " : "");
    for (const Indexing::Dim& dim : problem.dims) {
      // Whether its steps share an index, pick a row, or each have an index of their own.
      text += dim.indices == 0 ? 's' : dim.table == 0 ? 'r' : 'o';
      text += dim.values == 1 ? "1" : "";
    }
    return text + (c.destinations.empty() ? "" : " in place");
  }

  Work work(const Case& c) const override {
    const Indexing problem(c);
    const auto values = static_cast<double>(problem.values.numel());
    const auto table = static_cast<double>(problem.table.numel());
    const double touched = std::min(values, table) * (problem.action == Action::kAdd ? 2 : 1);
    const double moved = values + (reads() || !c.destinations.empty() ? touched : 2 * table);
    return {problem.action == Action::kAdd ? values : 0,
            (moved * static_cast<double>(problem.table.element_size())) +
                static_cast<double>(std::min(problem.indices.numel(), problem.indices.span()) *
                                    problem.indices.element_size())};
  }

  Features features(const Case& c) const override {
    const Indexing problem(c);
    const std::int64_t width = problem.moves_slices() ? problem.dims.back().size : 1;
    Features features = rows::features(problem.values.numel() / width, width);
    const float repeats = static_cast<float>(problem.count) / static_cast<float>(problem.rows);
    features.append({std::log2(repeats) / 4, static_cast<float>(problem.shares_indices),
                     static_cast<float>(problem.table.element_size() == 2),
                     static_cast<float>(problem.action == Action::kAdd),
                     static_cast<float>(problem.wraps)});
    return features;
  }

  std::vector<Axis> axes(const Case& c) const override {
    const TensorSpec& table = c.inputs[kTable];
    const int added = static_cast<int>(value_sizes(c).size()) - table.dim();
    std::vector<Axis> axes;
    for (int dim = 0; dim < table.dim(); ++dim) {
      if (dim != c.attributes[kDim]) {
        const int in_values = dim < c.attributes[kDim] ? dim : dim + added;
        axes.push_back({table.sizes[dim],
                        {dim, form_ == Form::kElements ? dim : Axis::kAbsent, in_values},
                        {reads() ? in_values : dim}});
        axes.back().input_dims.resize(c.inputs.size());
      }
    }
    return axes;
  }

 protected:
  enum class Spread : std::uint8_t { kEven, kSkewed, kAscending, kDistinct, kBanded };

  static void draw_indices(const Indexing& problem, Spread spread, const Tensor& indices,
                           at::Generator& random) {
    const Tensor memory = memory_of(indices);
    const auto blank = [&] { return at::empty(memory.sizes(), memory.options().dtype(at::kLong)); };
    const std::int64_t rows = problem.rows;
    Tensor drawn = blank().random_(0, rows, random);
    if (spread == Spread::kDistinct) {
      std::int64_t step = (rows * 5 / 8) + 1;
      while (std::gcd(step, rows) != 1) {
        ++step;
      }
      drawn =
          at::arange(memory.numel(), drawn.options()).mul_(step).add_(drawn[0]).remainder_(rows);
    } else if (spread == Spread::kAscending) {
      drawn = at::arange(memory.numel(), drawn.options()).mul_(rows).div_(memory.numel(), "floor");
    } else if (spread == Spread::kBanded) {
      const Tensor column = at::arange(memory.numel(), drawn.options()).remainder_(problem.count);
      drawn.remainder_(2).add_(column.mul_(rows).div_(problem.count, "floor")).remainder_(rows);
    } else if (spread == Spread::kSkewed) {
      // As in a graph with hubs, each halving of the range is equally likely.
      drawn.bitwise_right_shift_(
          blank().random_(0, std::ilogb(static_cast<double>(rows)) + 2, random));
      rows::every(drawn, 16, 0).fill_(rows - 1);
    }
    if (problem.wraps) {
      drawn.sub_(blank().random_(0, 2, random), rows);
    }
    memory.copy_(drawn);
  }

 private:
  bool has_fitting_indices(const Case& c) const {
    const TensorSpec& table = c.inputs[kTable];
    const TensorSpec& indices = c.inputs[kIndices];
    const std::int64_t dim = c.attributes[kDim];
    if (dim < 0 || dim >= table.dim() || indices.dim() == 0 ||
        (indices.dtype != at::kLong && indices.dtype != at::kInt)) {
      return false;
    }
    if (form_ != Form::kElements) {
      // Stock lays the result of a subscript out like its operands.
      return form_ == Form::kVector ? indices.dim() == 1
                                    : table.is_contiguous() && indices.is_contiguous();
    }
    c10::DimVector sizes = table.sizes;
    sizes[dim] = indices.dim() == table.dim() ? indices.sizes[dim] : 0;
    return indices.sizes == sizes;
  }

  Form form_;
};

/// The elements that a call moves. Invalid arguments may give any number.
std::int64_t values_of(const BoundCall& call, Form form) {
  const Tensor& table = call.input(kTable);
  const std::int64_t rows = std::max<std::int64_t>(table.sizes()[call.attributes[kDim]], 1);
  return call.input(kIndices).numel() * (form == Form::kElements ? 1 : table.numel() / rows);
}

/// Below this, a launch of stock's is a call's whole cost.
constexpr std::int64_t kFewestValues = 1 << 18;

class Gathering final : public IndexingOp {
 public:
  using IndexingOp::IndexingOp;

  bool admit(BoundCall& call) const override {
    return is_extended() || has_enough(values_of(call, form()), kFewestValues);
  }

  bool accepts(const Case& c) const override {
    return is_functional(c) && !dtype_name(c.inputs[kTable].dtype).empty() &&
           IndexingOp::accepts(c);
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    Operands table;
    table.inputs = {memory_of(operands.inputs[kTable])};
    constexpr int kAnyBits = 2;
    fill_for_exact_probe(probe == 0 ? 0 : kAnyBits, table, random);
    draw_indices(Indexing(c), probe == 0 ? Spread::kEven : Spread::kSkewed,
                 operands.inputs[kIndices], random);
  }

  /// These ops are exact, so stock itself defines them.
  std::vector<Truth> reference(const Case& /*c*/, const Operands& operands) const override {
    return {{stock(Operands(operands).call()).front()}};
  }
};

class Scattering final : public IndexingOp {
 public:
  enum Probes : std::uint8_t { kNormal, kSkewed, kNonFinite };

  using IndexingOp::IndexingOp;

  bool admit(BoundCall& call) const override {
    // Stock sorts for an accumulating subscript, in many launches. It is always deterministic
    // there.
    if (form() == Form::kSubscript && call.attributes[kAccumulates] != 0) {
      return is_extended() || has_enough(call.input(kIndices).numel(), 1024);
    }
    return !at::globalContext().deterministicAlgorithms() &&
           (is_extended() || has_enough(values_of(call, form()), kFewestValues));
  }

  bool accepts(const Case& c) const override {
    const bool has_result = c.destinations.empty()
                                ? form() != Form::kSubscript
                                : c.destinations.size() == 1 && c.destinations[0].alias == kTable;
    if (!has_result || !IndexingOp::accepts(c)) {
      return false;
    }
    // Where indices must repeat, a plain write has no one right result.
    const Indexing problem(c);
    return is_training_dtype(problem.table.dtype) && problem.values.dtype == problem.table.dtype &&
           problem.table.is_contiguous() &&
           (problem.action == Action::kAdd || problem.count <= problem.rows);
  }

  std::vector<Probe> probes(const Case& c) const override {
    if (Indexing(c).action == Action::kWrite) {
      return {{"normal data", true}};
    }
    // The sums of broadcast values grow too large to be exact.
    return {{"normal data"},
            {"integers on skewed indices", !c.inputs[kValues].may_overlap_itself()},
            {"NaN and infinity on ascending indices"}};
  }

  void generate(const Case& c, int probe, Operands& operands,
                at::Generator& random) const override {
    const Indexing problem(c);
    const Tensor& table = operands.inputs[kTable];
    const Tensor values = memory_of(operands.inputs[kValues]);
    draw_indices(problem, spread_of(problem, probe), operands.inputs[kIndices], random);
    if (probe == kSkewed) {
      // So few terms are not zero that bf16 holds every partial sum, in any order.
      constexpr double kMostTerms = 1024;
      const double share = std::min(1.0, kMostTerms / static_cast<double>(problem.count));
      table.random_(-8, 9, random);
      values.random_(-1, 2, random)
          .mul_(values.new_empty(values.sizes()).bernoulli_(share, random));
      return;
    }
    table.normal_(0, 1, random);
    values.normal_(0, 1, random);
    if (probe == kNonFinite) {
      values.select(0, 0).fill_(kInfinity);
      values.select(0, -1).fill_(kNotANumber);
    }
  }

  /// In fp64, stock's order of the terms does not matter.
  std::vector<Truth> reference(const Case& c, const Operands& operands) const override {
    const auto result_of = [&](const Tensor& table, const Tensor& values) {
      Operands own = operands;
      own.inputs = {table, operands.inputs[kIndices], values};
      own.destinations = {table};
      stock(own.call());
      return table;
    };
    const Tensor& table = operands.inputs[kTable];
    const Tensor& values = operands.inputs[kValues];
    return {{result_of(table.clone(), values),
             Indexing(c).action == Action::kAdd ? result_of(table.square(), values.square()).sqrt()
                                                : Tensor()}};
  }

 private:
  static Spread spread_of(const Indexing& problem, int probe) {
    if (problem.action == Action::kWrite) {
      return Spread::kDistinct;
    }
    // Trials time the first probe. A matrix of indices that batches share holds positions, which
    // are in order and so collide less than random ones.
    const bool has_positions =
        !problem.shares_indices && problem.inner == 1 && problem.dims.front().indices == 0;
    return std::array{has_positions ? Spread::kBanded : Spread::kEven, Spread::kSkewed,
                      Spread::kAscending}
        .at(probe);
  }
};

/// A dimension of the table.
struct TableDim : role::Role {
  static bool take(std::int64_t dim, BoundCall& call) {
    const std::int64_t rank = call.input(kTable).dim();
    call.attributes[kDim] = dim < 0 ? dim + rank : dim;
    return dim >= -rank && dim < rank;
  }
  static std::int64_t give(const Call& call) { return call.attributes[kDim]; }
};

/// Only subscripts with one tensor among them.
struct Subscripts : role::Role {
  using List = c10::List<std::optional<Tensor>>;

  static bool take(const List& subscripts, BoundCall& call) {
    int tensors = 0;
    for (auto each = subscripts.begin(); each != subscripts.end(); ++each) {
      if (const c10::IValue& value = (*each).get();
          value.isTensor() && value.toTensor().defined()) {
        call.set_input(kIndices, value.toTensor());
        call.attributes[kDim] = each - subscripts.begin();
        ++tensors;
      }
    }
    return tensors == 1 && std::cmp_less_equal(subscripts.size(), call.input(kTable).dim()) &&
           !call.input(kIndices).unsafeGetTensorImpl()->is_python_dispatch();
  }
  static List give(const Call& call) {
    List subscripts;
    subscripts.resize(call.attributes[kDim], std::nullopt);
    subscripts.push_back(*call.inputs[kIndices]);
    return subscripts;
  }
};

struct Unscaled : role::Role {
  static bool take(const at::Scalar& alpha, BoundCall& /*call*/) {
    return role::real_of(alpha, 1) == 1;
  }
  static at::Scalar give(const Call& /*call*/) { return 1; }
};

using Table = role::Input<kTable>;
using Indices = role::Input<kIndices>;
using Values = role::Input<kValues>;

Declaration gathering(const char* name, Overloads overloads, const char* typical,
                      const char* example, const char* opinfo) {
  return {.name = name,
          .family = "gathering",
          .inputs = 2,
          .attributes = {"dim"},
          .overloads = std::move(overloads),
          .fewest_elements = 1,
          .probes = {{"normal data"}, {"arbitrary bits on skewed indices"}},
          .typical = typical,
          .example = example,
          .opinfo = {opinfo}};
}

Declaration scattering(const char* name, Overloads overloads, const char* typical,
                       const char* example, std::vector<std::string> attributes = {"dim"}) {
  return {.name = name,
          .family = "scattering",
          .inputs = 3,
          .attributes = std::move(attributes),
          .overloads = std::move(overloads),
          .fewest_elements = 1,
          .typical = typical,
          .example = example,
          .opinfo = {name}};
}

const std::array kIndexingOps{
    &declare<Gathering>(
        gathering("index_select", {hook<aten::index_select, Table, TableDim, Indices>()},
                  "[k,n] i64[m]", "[k,n] 0 i64[m]", "index_select"),
        Form::kVector),
    &declare<Gathering>(gathering("index", {hook<aten::index_Tensor, Table, Subscripts>()},
                                  "[k,n] i64[m]", "", "__getitem__"),
                        Form::kSubscript),
    &declare<Gathering>(
        gathering("gather", {hook<aten::gather, Table, TableDim, Indices, role::Only<false>>()},
                  "[m,k] i64[m,n] dim=1", "[m,k] 1 i64[m,n]", "gather"),
        Form::kElements),
    &declare<Scattering>(
        scattering(
            "index_add",
            {hook<aten::index_add, Table, TableDim, Indices, Values, Unscaled>(),
             hook<aten::index_add_, role::InPlace<kTable>, TableDim, Indices, Values, Unscaled>()},
            "[k,n] i64[m] [m,n] -> #0", "[k,n] 0 i64[m] [m,n]"),
        Form::kVector),
    &declare<Scattering>(
        scattering("index_put",
                   {hook<aten::_index_put_impl_, role::InPlace<kTable>, Subscripts, Values,
                         role::Flag<kAccumulates>, role::Flag<kUnchecked>>()},
                   "[k,n] i64[m] [m,n] -> #0 accumulates=1", "",
                   {"dim", "accumulates", "unchecked"}),
        Form::kSubscript),
    &declare<Scattering>(
        scattering("scatter_add",
                   {hook<aten::scatter_add, Table, TableDim, Indices, Values>(),
                    hook<aten::scatter_add_, role::InPlace<kTable>, TableDim, Indices, Values>()},
                   "[m,k] i64[m,n] [m,n] -> #0 dim=1", "[m,k] 1 i64[m,n] [m,n]"),
        Form::kElements)};

const IndexingOp& op_of(const Case& c) { return static_cast<const IndexingOp&>(*c.op); }

Action action_of(const Case& c) {
  if (op_of(c).reads()) {
    return Action::kRead;
  }
  const bool overwrites = op_of(c).form() == Form::kSubscript && c.attributes[kAccumulates] == 0;
  return overwrites ? Action::kWrite : Action::kAdd;
}

void append(c10::SmallVectorImpl<Indexing::Dim>& dims, const Indexing::Dim& next) {
  if (next.size == 1) {
    return;
  }
  if (!dims.empty() && dims.back().table == next.table * next.size &&
      dims.back().indices == next.indices * next.size &&
      dims.back().values == next.values * next.size) {
    dims.back() = {dims.back().size * next.size, next.table, next.indices, next.values};
  } else {
    dims.push_back(next);
  }
}

}  // namespace
}  // namespace indexing

Indexing::Indexing(const Case& c)
    : action(indexing::action_of(c)),
      wraps(indexing::op_of(c).form() == indexing::Form::kSubscript),
      table(c.inputs[kTable]),
      indices(c.inputs[kIndices]),
      values(action == Action::kRead
                 ? TensorSpec::contiguous(table.dtype, indexing::op_of(c).value_sizes(c))
                 : c.inputs[kValues]),
      rows(table.sizes[c.attributes[kDim]]),
      row_stride(table.strides[c.attributes[kDim]]),
      outer(c10::multiply_integers(table.sizes.begin(), table.sizes.begin() + c.attributes[kDim])),
      inner(table.numel() / (outer * rows)),
      count(values.numel() / (outer * inner)),
      shares_indices(true) {
  const bool has_index_for_each = indexing::op_of(c).form() == indexing::Form::kElements;
  const int first = static_cast<int>(c.attributes[kDim]);
  const int added = values.dim() - table.dim();
  for (int i = 0; i < values.dim(); ++i) {
    Dim dim{.size = values.sizes[i], .values = values.strides[i]};
    if (i >= first && i <= first + added) {
      dim.indices = indices.strides[has_index_for_each ? i : i - first];
    } else {
      dim.table = table.strides[i < first ? i : i - added];
      dim.indices = has_index_for_each ? indices.strides[i] : 0;
      shares_indices = shares_indices && (dim.size == 1 || dim.indices == 0);
    }
    indexing::append(dims, dim);
  }
  if (dims.empty()) {
    dims.emplace_back();
  }
}

}  // namespace simmer
