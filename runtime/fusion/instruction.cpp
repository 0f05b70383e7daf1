#include "runtime/fusion/instruction.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "references/core/roles.h"
#include "references/support/meta_query.h"
#include "references/support/rows.h"

namespace simmer::fusion {
namespace {

using chain::Form;
using chain::Function;
using chain::Invocation;

/// Whether nothing but autograd, autocast and the backend has a say in it, and all its memory is
/// there. FSDP, for one, takes the memory from parameters that are not in use.
bool is_plain(const at::Tensor& tensor, c10::DispatchKey backend) {
  if (!tensor.defined()) {
    return false;
  }
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const c10::DispatchKeySet keys = impl.key_set() -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                                   c10::autocast_dispatch_keyset;
  return keys == c10::DispatchKeySet(backend) && impl.numel() > 0 && impl.unsafe_storage() &&
         (impl.storage_offset() + span_of(impl.sizes(), impl.strides())) * impl.itemsize() <=
             impl.unsafe_storage().nbytes();
}

bool is_called(const Function& function, const Invocation& call) {
  const std::size_t skipped = function.has(Function::kOverwrites) ? 1 : 0;
  for (std::size_t i = 0; i < function.operands.size(); ++i) {
    const Invocation::Argument& argument = call.arguments[skipped + i];
    const char kind = function.operands[i];
    const bool wants_tensors = kind == 't' || kind == 'm' || kind == 's';
    if ((kind != 'x' && wants_tensors == argument.tensors.empty()) ||
        (kind == 'n' && function.number && role::real_of(argument.number, 8) != function.number)) {
      return false;
    }
  }
  return function.word == call.word && function.dtype == call.dtype;
}

bool has_canonical_strides(const at::Tensor& tensor) {
  return tensor.is_contiguous() &&
         tensor.strides() == c10::IntArrayRef(c10::contiguous_strides(tensor.sizes()));
}

TensorSpec like(const at::Tensor& tensor, at::ScalarType dtype) {
  return {dtype, c10::DimVector(tensor.sizes()), c10::DimVector(tensor.strides())};
}

std::uintptr_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
}

}  // namespace

Instruction::Instruction(const Callee& callee, Invocation& call)
    : function(callee.function), call_(&call), target_(callee.target) {
  const std::size_t skipped = function->has(Function::kOverwrites) ? 1 : 0;
  for (std::size_t i = 0; i < function->operands.size(); ++i) {
    arguments_.push_back(&call.arguments[skipped + i]);
  }
  if (function->has(Function::kSwaps)) {
    std::swap(arguments_[0], arguments_[1]);
  }
  for (const Invocation::Argument* argument : arguments_) {
    operands.push_back({argument->tensors});
  }
  result.type.is_new = target_ == Form::kNew;
  if (!makes_results()) {
    result.tensors = (target_ == Form::kOut ? call.arguments.back() : call.arguments[0]).tensors;
  }
}

std::optional<Instruction> Instruction::of(std::span<const Callee> callees, Invocation& call,
                                           c10::DispatchKey backend) {
  const auto callee = std::ranges::find_if(
      callees, [&](const Callee& each) { return is_called(*each.function, call); });
  std::optional<Instruction> made;
  if (callee != callees.end()) {
    made = Instruction(*callee, call);
    if (!made->take_tensors(backend)) {
      made.reset();
    }
  }
  return made;
}

at::TensorList Instruction::first() const {
  const auto found = std::ranges::find_if(operands, [](auto& one) { return !one.tensors.empty(); });
  return found == operands.end() ? result.tensors : found->tensors;
}

std::int64_t Instruction::most_elements() const {
  const auto elements_of = [](const Operand& operand) {
    return std::transform_reduce(operand.tensors.begin(), operand.tensors.end(), std::int64_t{0},
                                 std::plus(), [](const at::Tensor& one) { return one.numel(); });
  };
  std::int64_t most = elements_of(result);
  for (const Operand& operand : operands) {
    most = std::max(most, elements_of(operand));
  }
  return most;
}

bool Instruction::take_tensors(c10::DispatchKey backend) {
  if (first().empty() || !is_plain(first().front(), backend) ||
      (!makes_results() && result.tensors.empty())) {
    return false;
  }
  const auto take = [&, own_device = device()](Operand& operand) {
    for (const at::Tensor& tensor : operand.tensors) {
      if (!is_plain(tensor, backend) || tensor.device() != own_device) {
        return false;
      }
      operand.type.dtype = tensor.scalar_type();
      operand.type.is_zero_dim = tensor.dim() == 0;
    }
    return true;
  };
  if (!std::ranges::all_of(operands, take) || !take(result)) {
    return false;
  }
  std::array<chain::SlotType, Function::kMostOperands> types;
  std::ranges::transform(operands, types.begin(), &Operand::type);
  const at::ScalarType common =
      chain::common_dtype(*function, {types.data(), operands.size()}, result.type.dtype);
  if (!is_training_dtype(common) || !(makes_results() || is_training_dtype(result.type.dtype))) {
    return false;
  }
  if (makes_results()) {
    result.type.dtype = chain::result_dtype(*function, common);
  }
  return (function->has(Function::kOnLists) ? fits_its_lists() : fills_its_destination()) &&
         take_numbers(common);
}

bool Instruction::take_numbers(at::ScalarType common) {
  constexpr double kLargestExactInteger = 1 << 24;
  const double largest = -rows::lowest_of(common);
  const auto take = [&](const c10::Scalar& scalar) {
    const auto value = role::real_of(
        scalar, scalar.isFloatingPoint() ? largest : std::min(largest, kLargestExactInteger));
    numbers.back().push_back(chain::kernel_number(*function, value.value_or(0)));
    // The reciprocal of a tiny number is beyond fp32, which stock may refuse.
    return value && (std::isinf(*value) || std::isfinite(numbers.back().back()));
  };
  for (const Invocation::Argument* argument : arguments_) {
    if (!argument->tensors.empty()) {
      continue;
    }
    numbers.emplace_back();
    const bool is_taken = argument->numbers.empty()
                              ? take(argument->number)
                              : argument->numbers.size() == first().size() &&
                                    std::ranges::all_of(argument->numbers, take);
    if (!is_taken) {
      return false;
    }
  }
  return !function->has(Function::kRefusesZero) || numbers.back().front() != 0;
}

/// For other lists, stock goes through the tensors one by one.
bool Instruction::fits_its_lists() const {
  const at::TensorList models = first();
  const auto is_like = [&](const at::Tensor& tensor, const at::Tensor& model) {
    return tensor.dtype() == models[0].dtype() && tensor.is_non_overlapping_and_dense() &&
           tensor.sizes() == model.sizes() && tensor.strides() == model.strides() &&
           !tensor.is_inference();
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const at::TensorList list = operands[i].tensors;
    const bool fits = function->operands[i] == 's'
                          ? list[0].dim() == 0
                          : list.empty() || std::ranges::equal(list, models, is_like);
    if (!fits) {
      return false;
    }
  }
  return true;
}

/// Stock resizes an `out` that is larger than what the operands broadcast to.
bool Instruction::fills_its_destination() const {
  if (function->has(Function::kContiguous) || function->dtype != at::ScalarType::Undefined) {
    const at::Tensor& a = first().front();
    if (function->has(Function::kContiguous)
            ? !a.is_contiguous() || a.suggest_memory_format() != at::MemoryFormat::Contiguous
            : !a.is_non_overlapping_and_dense()) {
      return false;
    }
  }
  return target_ != Form::kOut || std::ranges::any_of(operands, [&](const Operand& operand) {
           return !operand.tensors.empty() &&
                  operand.tensors[0].sizes() == result.tensors[0].sizes();
         });
}

std::optional<TensorSpec> Instruction::result_spec(std::size_t lane) const {
  const at::Tensor& a = first()[lane];
  const at::ScalarType dtype = result.type.dtype;
  if (function->has(Function::kOnLists) || function->dtype != at::ScalarType::Undefined) {
    return like(a, dtype);
  }
  if (function->has(Function::kContiguous)) {
    return TensorSpec::contiguous(dtype, a.sizes());
  }
  const auto is_like_a = [&](const Operand& operand) {
    return operand.tensors.empty() || operand.type.is_zero_dim ||
           (operand.tensors[0].sizes() == a.sizes() && operand.tensors[0].strides() == a.strides());
  };
  // The stride of a dimension of one element depends on the way that TensorIterator takes.
  if (std::ranges::all_of(operands, is_like_a) && a.is_non_overlapping_and_dense() &&
      (std::ranges::count(a.sizes(), 1) == 0 || has_canonical_strides(a))) {
    return like(a, dtype);
  }

  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).add_owned_output(at::Tensor());
  c10::DimVector sizes;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (function->operands[i] != 'n') {
      const TensorSpec spec = operands[i].tensors.empty() ? TensorSpec::contiguous(dtype, {})
                                                          : like(operands[i].tensors[0], dtype);
      if (!at::are_expandable(sizes, spec.sizes)) {
        return std::nullopt;
      }
      sizes = at::infer_size_dimvector(sizes, spec.sizes);
      config.add_owned_const_input(stand_in(spec));
    }
  }
  MetaQuery<at::TensorIteratorBase> query;
  query.build(config.declare_static_dtype(dtype));
  return query.result();
}

bool Instruction::locate() {
  if (makes_results()) {
    result.tensors = call_->results;
    if (result.tensors[0].scalar_type() != result.type.dtype) {
      return false;
    }
  }
  if (function->has(Function::kOnLists)) {
    return locate_lists();
  }
  const at::Tensor& written = result.tensors[0];
  elements = {written.numel()};
  const auto order = chain::Order::of(written.sizes(), written.strides());
  const auto place = [&](Operand& operand) {
    if (operand.tensors.empty()) {
      return true;
    }
    const at::Tensor& tensor = operand.tensors[0];
    const auto access = order ? order->access(tensor.sizes(), tensor.strides()) : std::nullopt;
    if (!access) {
      return false;
    }
    operand.placement = {*access, {address_of(tensor)}};
    operand.type.rank = static_cast<std::int8_t>(access->rank);
    operand.type.repeats = access->strides[0] == 0;
    return operand.type.repeats || operand.placement.addresses[0] % kFullAlignment == 0;
  };
  return place(result) && std::ranges::all_of(operands, place);
}

bool Instruction::locate_lists() {
  elements.clear();
  for (const at::Tensor& tensor : result.tensors) {
    elements.push_back(tensor.numel());
  }
  const auto place = [&](Operand& operand, bool is_scalar) {
    operand.type.repeats = operand.type.is_zero_dim = is_scalar;
    operand.placement = {{1, {elements[0]}, {is_scalar ? 0 : 1}}};
    for (const at::Tensor& tensor : operand.tensors) {
      operand.placement.addresses.push_back(address_of(tensor));
    }
  };
  place(result, false);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    place(operands[i], function->operands[i] == 's');
  }
  return true;
}

void Instruction::bump_versions() const {
  if (function->has(Function::kOnLists) && !function->has(Function::kKeepsVersions) &&
      !makes_results()) {
    for (const at::Tensor& tensor : result.tensors) {
      tensor.unsafeGetTensorImpl()->bump_version();
    }
  }
}

}  // namespace simmer::fusion
