#include "runtime/profile/work.h"

#include <ATen/Context.h>
#include <fmt/ranges.h>
#include <torch/version.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "references/support/precision.h"

namespace simmer::profile {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_among(std::string_view name, Words names) { return std::ranges::count(names, name) > 0; }

bool has_any(std::string_view name, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return name.find(part) != name.npos; });
}

/// A broadcast element counts once.
double bytes_of(const Value& value) {
  double bytes = 0;
  for (const TensorSpec& tensor : value.tensors) {
    const std::int64_t elements = tensor.numel() > 0 ? std::min(tensor.numel(), tensor.span()) : 0;
    bytes += static_cast<double>(elements * tensor.element_size());
  }
  return bytes;
}

/// One call, with its arguments by name.
class Named {
 public:
  explicit Named(const AtenCall& call)
      : call_(call),
        schema_(call.op.schema()),
        name_(std::string_view(schema_.name()).substr(schema_.name().find(':') + 2)) {}

  std::optional<Work> work() const {
    if (is_among(name_, {"convolution", "convolution_backward"})) {
      return convolution();
    }
    if (name_.starts_with("_scaled_dot_product_") && has_any(name_, {"flash", "cudnn", "effic"})) {
      return attention();
    }
    if (is_among(name_, {"embedding", "index_select", "gather", "index"})) {
      const double unread = bytes_of(call_.arguments[0]) - bytes_of(call_.results.at(0));
      return Work{.bytes = bytes() - std::max(unread, 0.0)};
    }
    return is_one_pass() ? std::optional(Work{.bytes = bytes()}) : std::nullopt;
  }

 private:
  const Value& operator[](std::string_view argument) const {
    return call_.arguments.at(schema_.argumentIndexWithName(argument).value_or(-1));
  }

  bool is_reduction() const {
#if TORCH_VERSION_MINOR >= 10
    return call_.op.hasTag(at::Tag::reduction);
#else
    return is_among(name_, {"sum", "mean", "amax", "amin", "max", "min", "var", "std", "norm"});
#endif
  }

  /// Whether it reads and writes each element once, with little arithmetic.
  bool is_one_pass() const {
    return call_.op.hasTag(at::Tag::pointwise) || is_reduction() ||
           has_any(name_,
                   {"_foreach_", "_fused_adam", "_fused_sgd", "upsample_", "reflection_pad",
                    "replication_pad", "pool", "softmax", "dropout", "batch_norm", "group_norm",
                    "layer_norm", "rms_norm", "gelu", "hardswish", "hardsigmoid", "mse_loss"}) ||
           overwrites() ||
           is_among(name_, {"cat", "flip", "roll", "cumsum", "tril", "triu", "masked_fill_",
                            "embedding_dense_backward"});
  }

  bool overwrites() const {
    return is_among(name_, {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_",
                            "random_", "_foreach_copy_", "_foreach_zero_"});
  }

  double bytes() const {
    const bool needs_only_sizes = has_any(name_, {"pool", "_pad"}) && has_any(name_, {"backward"});
    double total = 0;
    for (std::size_t i = 0; i < call_.arguments.size(); ++i) {
      const c10::Argument& formal = schema_.arguments().at(i);
      const bool is_read =
          !formal.is_out() && !(formal.name() == "self" && (overwrites() || needs_only_sizes));
      // A fused optimizer writes its gradients only to unscale them.
      const bool is_written = formal.alias_info() != nullptr && formal.alias_info()->isWrite() &&
                              formal.name() != "grads";
      total += bytes_of(call_.arguments[i]) * (int{is_read} + int{is_written});
    }
    for (std::size_t i = 0; i < call_.results.size(); ++i) {
      total += schema_.returns().at(i).alias_info() == nullptr ? bytes_of(call_.results[i]) : 0;
    }
    return total;
  }

  Work convolution() const {
    const Named& call = *this;
    const bool is_backward = name_ != "convolution";
    const TensorSpec& weight = call["weight"].tensors.at(0);
    const Value& output = is_backward ? call["grad_output"] : call_.results.at(0);
    // Each element on the side of the weight's first dimension meets one whole filter.
    const Value& filtered = call["transposed"].flags.toBool() ? call["input"] : output;
    double passes = 1;
    if (is_backward) {
      const auto wanted = call["output_mask"].flags.toBoolList();
      passes = int{wanted.get(0)} + int{wanted.get(1)};
    }
    const auto filter = c10::multiply_integers(weight.sizes.begin() + 1, weight.sizes.end());
    return {2 * passes * static_cast<double>(filtered.tensors.at(0).numel() * filter), bytes(),
            weight.dtype != at::kFloat || cudnn_precision(at::globalContext()) == Precision::TF32};
  }

  Work attention() const {
    const Named& call = *this;
    const TensorSpec& query = call["query"].tensors.at(0);
    const c10::DimVector& values = call["value"].tensors.at(0).sizes;
    const std::int64_t width = query.sizes.back();
    const std::int64_t queries = query.numel() / width;
    const auto scores = static_cast<double>(queries * values[values.size() - 2]);
    const double forward = (call["is_causal"].flags.toBool() ? 1 : 2) * scores *
                           static_cast<double>(width + values.back());
    // The backward pass has five products to the forward pass's two.
    return {forward * (name_.ends_with("backward") ? 2.5 : 1), bytes(), query.dtype != at::kFloat};
  }

  const AtenCall& call_;
  const c10::FunctionSchema& schema_;
  std::string_view name_;
};

}  // namespace

std::optional<Value> Value::of(const c10::IValue& value, c10::DeviceType device) {
  Value described;
  if (value.isBool() || value.isBoolList()) {
    described.flags = value;
    return described;
  }
  for (const c10::IValue& each : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
    if (!each.isTensor() || !each.toTensor().defined()) {
      continue;
    }
    // A subclass may answer any question in Python.
    const at::Tensor& tensor = each.toTensor();
    if (tensor.key_set().has(c10::DispatchKey::Python) || tensor.is_nested() ||
        tensor.layout() != at::kStrided || (tensor.device().type() != device && tensor.dim() > 0)) {
      return std::nullopt;
    }
    described.tensors.push_back(
        {tensor.scalar_type(), c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())});
  }
  return described;
}

std::string AtenCall::text() const {
  constexpr std::size_t kMostListed = 3;
  std::vector<std::string> words;
  for (const Value& argument : arguments) {
    if (argument.tensors.size() > kMostListed) {
      words.push_back(
          fmt::format("{}*{}", argument.tensors.size(), dtype_name(argument.tensors[0].dtype)));
    } else {
      std::ranges::transform(argument.tensors, std::back_inserter(words), &TensorSpec::text);
    }
  }
  return fmt::format("{}", fmt::join(words, " "));
}

std::optional<Work> AtenCall::work() const {
  return op.schema().name().starts_with("aten::") ? Named(*this).work() : std::nullopt;
}

std::optional<Work> work_of(const chain::Program& program, const chain::Launch& launch) {
  if (program.anchor && program.anchor->c.op->declaration().records_graph) {
    return std::nullopt;
  }
  double bytes = 0;
  for (int slot = 0; slot < std::ssize(launch.slots); ++slot) {
    const int writer = program.last_write(slot);
    const std::uint64_t store =
        writer < 0 ? 0 : 1ULL << chain::Program::store_bit(program.nodes[writer], writer, slot);
    for (std::size_t lane = 0; lane < launch.elements.size(); ++lane) {
      const std::int64_t elements =
          program.slots[slot].is_dense()
              ? launch.elements[lane]
              : std::min(launch.elements[lane], launch.slots[slot].access.span());
      const int moves = int{program.is_loaded(slot)} + int{(launch.stores[lane] & store) != 0};
      bytes += static_cast<double>(moves * elements * c10::elementSize(program.slots[slot].dtype));
    }
  }
  if (const auto& anchor = program.anchor; anchor && launch.anchored) {
    // The slots have counted its ports.
    const TensorSpec& layout = anchor->layout();
    const std::int64_t input = anchor->ports.input >= 0 ? layout.bytes() : 0;
    const std::int64_t result = anchor->ports.result >= 0
                                    ? layout.numel() * c10::elementSize(anchor->ports.result_dtype)
                                    : 0;
    bytes +=
        std::max(0.0, anchor->c.op->work(anchor->c).bytes - static_cast<double>(input + result));
  }
  return Work{.bytes = bytes};
}

}  // namespace simmer::profile
