#include "runtime/fusion/instruction.h"

#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "references/chain/row_sums.h"
#include "references/core/plain_keys.h"
#include "references/core/roles.h"
#include "references/support/meta_query.h"
#include "references/support/rows.h"

namespace simmer::fusion {
namespace {

using chain::Form;
using chain::Function;
using chain::Invocation;

bool is_called(const Function& function, const Invocation& call) {
  const std::size_t skipped = function.has(Function::kOverwrites) ? 1 : 0;
  for (std::size_t i = 0; i < function.operands.size(); ++i) {
    const Invocation::Argument& argument = call.arguments[skipped + i];
    const char kind = function.operands[i];
    const bool wants_tensors = kind == 't' || kind == 'm' || kind == 's' || kind == 'p';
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

bool is_plain(const at::Tensor& tensor, c10::DispatchKey backend) {
  if (!tensor.defined()) {
    return false;
  }
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return are_plain(impl.key_set(), backend) && impl.numel() > 0 && impl.unsafe_storage() &&
         (impl.storage_offset() + span_of(impl.sizes(), impl.strides())) * impl.itemsize() <=
             impl.unsafe_storage().nbytes();
}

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

Instruction Instruction::of(std::shared_ptr<const chain::Anchor> anchor, const Call& call,
                            const chain::Host::Kept& kept, Ranges allocated) {
  const auto [input, output, dtype] = anchor->ports;
  Instruction made;
  made.function = &chain::anchor_function(input != chain::Ports::kNone);
  made.variant = anchor->kind;
  made.result.type = {.dtype = anchor->layout().dtype, .is_new = true};
  if (input != chain::Ports::kNone) {
    made.operands.push_back({*call.inputs[input], {call.inputs[input]->scalar_type()}});
  }
  if (output != chain::Ports::kNone) {
    made.result.tensors = kept.outputs[output];
    made.result.type.dtype = dtype;
    allocated.remove(first_byte(kept.outputs[output]));
  }
  AnchorCall& own =
      made.anchored.emplace(AnchorCall{std::move(anchor), kept.launches, call.inputs});
  own.allocated = std::move(allocated.sort());
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    if (i != input) {
      own.reads.add(*call.inputs[i]);
    }
  }
  for (const at::Tensor* destination : call.destinations) {
    own.writes.add(*destination);
  }
  own.reads.sort();
  own.writes.sort();
  return made;
}

std::size_t Instruction::new_results() const {
  return makes_results() ? first().size() + (has_mask() ? 1 : 0) : 0;
}

const at::Tensor& Instruction::counted() const {
  return function->has(Function::kAddsRows) || result.tensors.empty() ? first().front()
                                                                      : result.tensors.front();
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
  std::int64_t most = std::max(elements_of(result), c10::multiply_integers(result_sizes_));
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
         (!function->has(Function::kAddsRows) || take_rows()) &&
         (!function->operands.starts_with('p') || take_parts()) && take_numbers(common);
}

bool Instruction::take_rows() {
  const at::Tensor& rows = first().front();
  if (rows.dim() < 2 || rows.stride(-1) != 1) {
    return false;
  }
  variant = rows.size(-1);
  result_sizes_.assign(rows.sizes().begin(), rows.sizes().end() - 1);
  if (call_->flag) {
    result_sizes_.push_back(1);
  }
  return chain::can_add_rows(rows.numel() / variant, variant) &&
         span_of(rows.sizes(), rows.strides()) <= chain::kMostSpanOfRows;
}

/// cat has a dimension. slice_backward has the whole's sizes, a dimension, a start, an end and a
/// step.
bool Instruction::take_parts() {
  const c10::IntArrayRef integers = call_->integers;
  const at::Tensor& part = first().front();
  const std::int64_t last = part.dim() - 1;
  const auto is_last = [&](std::int64_t dim) { return last > 0 && (dim == -1 || dim == last); };
  const auto has_rows_of = [&](c10::IntArrayRef sizes) {
    return std::ssize(sizes) == part.dim() && sizes.slice(0, last) == part.sizes().slice(0, last);
  };
  if (operands.size() == 2) {
    const at::Tensor& second = operands[1].tensors[0];
    if (!is_last(integers[0]) || !has_rows_of(second.sizes()) ||
        part.suggest_memory_format() != at::MemoryFormat::Contiguous) {
      return false;
    }
    result_sizes_.assign(part.sizes().begin(), part.sizes().end());
    result_sizes_.back() += second.size(-1);
    return true;
  }
  const c10::IntArrayRef sizes = integers.slice(0, integers.size() - 4);
  const c10::IntArrayRef slice = integers.slice(sizes.size());
  if (!is_last(slice[0]) || slice[3] != 1 || !has_rows_of(sizes) || sizes.back() <= 0 ||
      sizes.back() > rows::kMostColumns) {
    return false;
  }
  const auto place_of = [&](std::int64_t bound) {
    return std::clamp<std::int64_t>(bound < 0 ? bound + sizes.back() : bound, 0, sizes.back());
  };
  result_sizes_.assign(sizes.begin(), sizes.end());
  first_part_begins_ = place_of(slice[1]);
  return place_of(slice[2]) - first_part_begins_ == part.size(-1);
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
  if (has_mask()) {
    return numbers[0][0] > 0 && numbers[0][0] < 1;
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

std::optional<TensorSpec> Instruction::result_spec(std::size_t index) const {
  const at::Tensor& a = first()[has_mask() ? 0 : index];
  const at::ScalarType dtype = has_mask() && index == 1 ? at::kBool : result.type.dtype;
  if (function->has(Function::kOnLists) || function->dtype != at::ScalarType::Undefined ||
      has_mask()) {
    return like(a, dtype);
  }
  if (!result_sizes_.empty()) {
    return TensorSpec::contiguous(dtype, result_sizes_);
  }
  if (function->has(Function::kContiguous)) {
    return TensorSpec::contiguous(dtype, a.sizes());
  }
  const auto all_tensors = [&](const auto& is_so) {
    return std::ranges::all_of(operands, [&](const Operand& operand) {
      return operand.tensors.empty() || operand.type.is_zero_dim || is_so(operand.tensors[0]);
    });
  };
  const auto is_like_a = [&](const at::Tensor& tensor) {
    return tensor.sizes() == a.sizes() && tensor.strides() == a.strides();
  };
  const auto fits_a = [&](const at::Tensor& tensor) {
    return at::is_expandable_to(tensor.sizes(), a.sizes());
  };
  // The first operand decides the order of all dimensions that it has. The stride of a dimension of
  // one element depends on the way that TensorIterator takes.
  if (a.is_non_overlapping_and_dense() &&
      (std::ranges::count(a.sizes(), 1) == 0
           ? all_tensors(fits_a)
           : has_canonical_strides(a) && all_tensors(is_like_a))) {
    return like(a, dtype);
  }
  if (const at::TensorList last = operands.back().tensors;
      !last.empty() && std::ranges::count(last[0].sizes(), 1) == 0 &&
      all_tensors([&](const at::Tensor& tensor) {
        return tensor.is_contiguous() && at::is_expandable_to(tensor.sizes(), last[0].sizes());
      })) {
    return TensorSpec::contiguous(dtype, last[0].sizes());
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

bool Instruction::take_results() {
  if (!makes_results() || anchored) {
    return true;
  }
  result.tensors = call_->results;
  if (has_mask()) {
    mask = {result.tensors[1], {.dtype = at::kBool, .is_new = true}};
    result.tensors = result.tensors[0];
  }
  return result.tensors[0].scalar_type() == result.type.dtype;
}

void Instruction::forget_results() {
  if (makes_results()) {
    result.tensors = {};
    mask.tensors = {};
  }
}

bool Instruction::place(Operand& operand, const chain::Order& loop) const {
  if (operand.tensors.empty()) {
    operand.placement = {chain::Access::dense(elements[0]), {0}};
    return true;
  }
  const at::Tensor& tensor = operand.tensors[0];
  std::optional<chain::Access> access;
  if (&operand == &result && function->has(Function::kAddsRows) && !call_->flag) {
    c10::DimVector sizes(tensor.sizes());
    c10::DimVector strides(tensor.strides());
    sizes.push_back(1);
    strides.push_back(1);
    access = loop.access(sizes, strides);
  } else if (&operand != &result && function->operands.starts_with('p')) {
    access = loop.window(tensor.sizes(), tensor.strides(),
                         &operand == operands.data() ? first_part_begins_ : first()[0].size(-1));
  } else {
    access = loop.access(tensor.sizes(), tensor.strides());
  }
  if (!access) {
    return false;
  }
  operand.placement = {*access, {address_of(tensor)}};
  operand.type.rank = static_cast<std::int8_t>(access->rank);
  operand.type.repeats = access->strides[0] == 0;
  return operand.type.repeats || operand.placement.addresses[0] % kFullAlignment == 0;
}

bool Instruction::place_all(const chain::Order& loop) {
  elements = {c10::multiply_integers(loop.sizes())};
  order = loop;
  const auto is_placed = [&](Operand& operand) { return place(operand, loop); };
  if (!is_placed(result) || !std::ranges::all_of(operands, is_placed)) {
    return false;
  }
  if (has_mask()) {
    // Stock draws in the order of memory, and in another way for a tensor that ends within a pack.
    return is_placed(mask) && mask.type.is_dense() && result.type.is_dense() &&
           operands[0].type.is_dense() && elements[0] % chain::kWidestPack == 0 &&
           elements[0] <= std::numeric_limits<std::int32_t>::max();
  }
  if (anchored) {
    return result.type.is_dense() &&
           std::ranges::all_of(operands, &chain::SlotType::is_dense, &Operand::type);
  }
  return !function->has(Function::kAddsRows) || loop.goes_along_rows();
}

bool Instruction::locate() {
  if (!take_results()) {
    return false;
  }
  if (function->has(Function::kOnLists)) {
    return locate_lists();
  }
  const auto own = chain::Order::of(counted().sizes(), counted().strides());
  return own && place_all(*own);
}

bool Instruction::locate_in(const chain::Order& loop, std::int64_t columns) {
  if (anchored || function->has(Function::kOnLists) || !take_results()) {
    return false;
  }
  const c10::IntArrayRef sizes = counted().sizes();
  if (sizes.size() != loop.sizes().size() || !chain::Order::of(sizes, counted().strides())) {
    return false;
  }
  if (sizes == loop.sizes()) {
    // Shorter stretches would waste much of each cache line.
    constexpr std::int64_t kShortestStretch = 32;
    return place_all(loop) &&
           (result.type.rank == 1 || result.placement.access.sizes[0] >= kShortestStretch);
  }
  const auto is_per_row = [&](const Operand& operand) {
    return operand.tensors.empty() || at::is_expandable_to(operand.tensors[0].sizes(), sizes);
  };
  const std::size_t last = sizes.size() - 1;
  return loop.goes_along_rows() && loop.sizes().back() == columns && sizes.back() == 1 &&
         sizes.slice(0, last) == loop.sizes().slice(0, last) && result_sizes_.empty() &&
         !function->has(Function::kContiguous) && function->dtype == at::ScalarType::Undefined &&
         std::ranges::all_of(operands, is_per_row) && place_all(loop);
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
