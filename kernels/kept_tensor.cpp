// RecordFunction has a member more without this, which torch's own build lacks.
#ifndef NDEBUG
#define NDEBUG
#endif

#include "kernels/kept_tensor.h"

#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "references/bypass.h"
#include "references/tensor_spec.h"

namespace simmer::kernels {
namespace {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

bool shares_memory(const c10::IValue& argument, const at::Tensor& tensor) {
  const auto storage_of = [](const at::Tensor& any) {
    return any.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  };
  const auto shares = [&](const c10::IValue& value) {
    return value.isTensor() && storage_of(value.toTensor()) == storage_of(tensor);
  };
  return argument.isTensorList() ? std::ranges::any_of(argument.toListRef(), shares)
                                 : shares(argument);
}

bool writes(const at::RecordFunction& op, const at::Tensor& tensor) {
  const auto arguments = op.inputs();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (shares_memory(arguments[i], tensor)) {
      const auto schema = op.operator_schema();
      const auto* const alias = schema ? schema->arguments().at(i).alias_info() : nullptr;
      if (alias != nullptr && alias->isWrite()) {
        return true;
      }
    }
  }
  return false;
}

}  // namespace

at::Tensor copy_in_same_layout(const at::Tensor& tensor) {
  // None of the job's modes and observers may see this.
  const c10::InferenceMode ordinary_tensors(false);
  const c10::impl::ForceDispatchKeyGuard keys(c10::default_included_set, c10::default_excluded_set);
  const c10::NoGradGuard no_graph;
  const at::DisableRecordFunctionGuard no_observers;
  const Bypass bypass;
  const TensorSpec spec = TensorSpec::of(tensor);
  const std::int64_t offset = spec.alignment % kFullAlignment / spec.element_size();
  const at::Tensor memory = tensor.new_empty({offset + spec.span()});
  return memory.as_strided(spec.sizes, spec.strides, offset).copy_(tensor).variable_data();
}

class KeptTensor::Values {
 public:
  // An alias of our own, because assigning to `.data` changes the job's tensor itself.
  explicit Values(const at::Tensor& tensor)
      : tensor_(tensor.variable_data()),
        address_(tensor.storage().data()),
        version_(tensor.unsafeGetTensorImpl()->version_counter()),
        first_version_(version_.current_version()),
        stream_(current_stream(tensor.device())) {}

  at::Tensor get() const {
    const std::scoped_lock lock(mutex_);
    return is_copy_ || is_intact() ? tensor_.variable_data() : at::Tensor();
  }

  void copy_if_written_by(const at::RecordFunction& op) {
    const std::scoped_lock lock(mutex_);
    if (is_copy_ || !writes(op, tensor_) || !is_intact()) {
      return;
    }
    // On the stream that will read the copy, and ahead of the one that writes.
    const c10::Stream writer = current_stream(stream_.device());
    const c10::StreamGuard guard(stream_);
    tensor_ = copy_in_same_layout(tensor_);
    is_copy_ = true;
    if (writer != stream_) {
      c10::Event copied(stream_.device_type());
      copied.record(stream_);
      copied.block(writer);
    }
  }

 private:
  bool is_intact() const {
    return version_.current_version() == first_version_ && tensor_.storage().data() == address_;
  }

  mutable std::mutex mutex_;
  at::Tensor tensor_;
  bool is_copy_ = false;
  const void* address_;
  c10::VariableVersion version_;
  std::uint32_t first_version_;
  c10::Stream stream_;
};

/// Is registered with the dispatcher only while there is something to watch.
class KeptTensor::Observer {
 public:
  static Observer& instance() {
    static auto* const observer = new Observer;
    return *observer;
  }

  void add(std::shared_ptr<Values> values) {
    const std::scoped_lock lock(mutex_);
    if (watched_.empty()) {
      handle_ =
          at::addGlobalCallback(at::RecordFunctionCallback(before_op).needsInputs(true).scopes(
              {at::RecordScope::FUNCTION}));
    }
    watched_.push_back(std::move(values));
  }

  void remove(const std::shared_ptr<Values>& values) {
    const std::scoped_lock lock(mutex_);
    std::erase(watched_, values);
    if (watched_.empty()) {
      at::removeCallback(handle_);
    }
  }

 private:
  static std::unique_ptr<at::ObserverContext> before_op(const at::RecordFunction& op) {
    // Not under the lock: an allocation may wait for the GIL, whose holder may be freeing a graph.
    for (const auto& values : instance().watched()) {
      values->copy_if_written_by(op);
    }
    return nullptr;
  }

  std::vector<std::shared_ptr<Values>> watched() {
    const std::scoped_lock lock(mutex_);
    return watched_;
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Values>> watched_;
  at::CallbackHandle handle_ = 0;
};

KeptTensor::KeptTensor(const at::Tensor& tensor) : values_(std::make_shared<Values>(tensor)) {
  Observer::instance().add(values_);
}

KeptTensor::~KeptTensor() { Observer::instance().remove(values_); }

at::Tensor KeptTensor::get() const { return values_->get(); }

}  // namespace simmer::kernels
