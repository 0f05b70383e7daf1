#include "tuner/validation/shadow.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

#include <algorithm>

namespace simmer::tuner {
namespace {

constexpr std::int64_t kWordBytes = 8;
constexpr std::int64_t kGuardBytes = 4096;
constexpr std::int64_t kPoison = -1;

at::Tensor view_like(const at::Tensor& buffer, const at::Tensor& tensor) {
  return buffer.view(tensor.scalar_type())
      .as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
}

}  // namespace

Fenced::Fenced(const TensorSpec& spec, c10::Device device) {
  if (!spec.defined()) {
    return;
  }
  // Sized by the span, gaps included, and no better aligned than the real operand.
  const std::int64_t first = kGuardBytes + (spec.alignment % kFullAlignment);
  const std::int64_t end = first + (spec.span() * spec.element_size());
  buffer =
      at::full({(end + kGuardBytes) / kWordBytes}, kPoison, at::dtype(at::kLong).device(device));
  tensor =
      buffer.view(spec.dtype).as_strided(spec.sizes, spec.strides, first / spec.element_size());
}

Fenced Fenced::clone() const {
  Fenced copy;
  if (buffer.defined()) {
    copy.buffer = buffer.clone();
    copy.tensor = view_like(copy.buffer, tensor);
  }
  return copy;
}

at::Tensor Fenced::guards_are_intact() const {
  const at::Tensor bytes = buffer.view(at::kChar);
  const std::int64_t first = tensor.storage_offset() * tensor.element_size();
  const std::int64_t end =
      first + (span_of(tensor.sizes(), tensor.strides()) * tensor.element_size());
  return at::cat({bytes.slice(0, 0, first), bytes.slice(0, end)}).eq(kPoison).all();
}

Shadow::Shadow(const Case& c) : case_(&c) {
  for (const TensorSpec& spec : c.inputs) {
    inputs_.emplace_back(spec, c.device);
  }
  for (const auto& [spec, alias] : c.destinations) {
    destinations_.push_back(alias == Destination::kSeparate ? Fenced(spec, c.device)
                                                            : inputs_[alias]);
  }
  operands_.attributes = c.attributes;
  link();
}

void Shadow::link() {
  operands_.inputs.resize(inputs_.size());
  operands_.destinations.resize(destinations_.size());
  std::ranges::transform(inputs_, operands_.inputs.begin(), &Fenced::tensor);
  std::ranges::transform(destinations_, operands_.destinations.begin(), &Fenced::tensor);
}

Shadow Shadow::fork(bool copy_inputs) const {
  Shadow copy = *this;
  if (copy_inputs) {
    std::ranges::transform(inputs_, copy.inputs_.begin(), &Fenced::clone);
  }
  for (std::size_t i = 0; i < destinations_.size(); ++i) {
    const int alias = case_->destinations[i].alias;
    const bool is_copied = copy_inputs && alias != Destination::kSeparate;
    copy.destinations_[i] = is_copied ? copy.inputs_[alias] : destinations_[i].clone();
    if (alias != Destination::kSeparate) {
      copy.inputs_[alias] = copy.destinations_[i];
    }
  }
  copy.link();
  return copy;
}

std::vector<std::pair<std::string, at::Tensor>> Shadow::checks_against(
    const Shadow& original) const {
  std::vector<std::pair<std::string, at::Tensor>> checks;
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    if (inputs_[i].buffer.defined() &&
        std::ranges::count(case_->destinations, i, &Destination::alias) == 0) {
      checks.emplace_back("changed input " + std::to_string(i),
                          inputs_[i].buffer.eq(original.inputs_[i].buffer).all());
    }
  }
  for (std::size_t i = 0; i < destinations_.size(); ++i) {
    const Fenced& written = destinations_[i];
    if (!written.buffer.defined()) {
      continue;
    }
    at::Tensor intact = written.guards_are_intact();
    if (!written.tensor.is_non_overlapping_and_dense()) {
      // With its own elements put back, the buffer must be as it was, gaps included.
      const Fenced restored = written.clone();
      restored.tensor.copy_(original.destinations_[i].tensor);
      intact = restored.buffer.eq(original.destinations_[i].buffer).all();
    }
    checks.emplace_back("wrote out of bounds", intact);
  }
  return checks;
}

at::Tensor FencedMemory::output(const TensorSpec& spec) {
  const double before = clock_.stopwatch_us();
  blocks_.emplace_back(spec, device_);
  host_us_ += clock_.stopwatch_us() - before;
  return blocks_.back().tensor;
}

c10::DataPtr FencedMemory::scratch(std::int64_t bytes) {
  return {output(TensorSpec::contiguous(at::kByte, {bytes})).mutable_data_ptr(), device_};
}

}  // namespace simmer::tuner
