// Every way to a tensor's memory passes one of two virtual functions of TensorImpl. Their slots in
// its table lead here first.

#include "runtime/fusion/exposure.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>
#include <stdexcept>

#include "runtime/gate/pages.h"

namespace simmer::fusion {
namespace {

constexpr int kHashBits = 14;

std::uint32_t last_round = 0;
/// 0 while nothing is noted.
std::atomic<std::uint32_t> round_in_progress = 0;
std::atomic<c10::DeviceType> watched_device = c10::kCUDA;
/// The round in which a storage of each hash was last seen.
std::array<std::atomic<std::uint32_t>, 1 << kHashBits> rounds;

std::atomic<std::uint32_t>& round_of(const c10::StorageImpl* storage) {
  return rounds[(reinterpret_cast<std::uintptr_t>(storage) * 0x9e3779b97f4a7c15) >>
                (64 - kHashBits)];
}

void note(const c10::TensorImpl& tensor) {
  const std::uint32_t round = round_in_progress.load(std::memory_order_relaxed);
  if (round == 0 || Exposure::Trusted::active()) {
    return;
  }
  const c10::StorageImpl* const storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (storage != nullptr &&
      storage->device_type() == watched_device.load(std::memory_order_relaxed)) {
    round_of(storage).store(round, std::memory_order_relaxed);
  }
}

template <typename Result>
void watch(const c10::TensorImpl& tensor, Result (c10::TensorImpl::*method)() const) {
  using Function = Result (*)(const c10::TensorImpl*);
  static Function original = nullptr;
  // In the Itanium ABI, a pointer to a virtual method begins with its offset in the table.
  const std::uintptr_t offset = std::bit_cast<std::array<std::uintptr_t, 2>>(method)[0];
  Function* const slot = *reinterpret_cast<Function* const*>(&tensor) + (offset / sizeof(Function));
  const gate::Writable writable(static_cast<void*>(slot), static_cast<void*>(slot + 1));
  original = *slot;
  std::atomic_ref<Function>{* slot} = [](const c10::TensorImpl* self) -> Result {
    note(*self);
    return original(self);
  };
}

bool notices(const auto& ask) {
  const at::Tensor tensor = at::detail::empty_cpu({1}, at::kFloat);
  const c10::StorageImpl* const storage =
      tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
  Exposure::start(c10::kCPU);
  const bool was_unseen = !Exposure::has_seen(storage);
  const bool is_seen = ask(tensor) && Exposure::has_seen(storage);
  Exposure::stop();
  return was_unseen && is_seen;
}

}  // namespace

void Exposure::install() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    const at::Tensor tensor = at::detail::empty_cpu({1}, at::kFloat);
    watch(*tensor.unsafeGetTensorImpl(), &c10::TensorImpl::has_storage);
    watch(*tensor.unsafeGetTensorImpl(), &c10::TensorImpl::storage);
  });
  if (!notices([](const at::Tensor& tensor) { return tensor.data_ptr() != nullptr; }) ||
      !notices(
          [](const at::Tensor& tensor) { return tensor.const_data_ptr<float>() != nullptr; }) ||
      !notices([](const at::Tensor& tensor) { return tensor.storage().data() != nullptr; })) {
    throw std::runtime_error("this torch hands out a tensor's address unseen");
  }
}

void Exposure::start(c10::DeviceType device) {
  last_round = std::max(last_round + 1, 1U);
  watched_device.store(device, std::memory_order_relaxed);
  round_in_progress.store(last_round, std::memory_order_release);
}

void Exposure::stop() { round_in_progress.store(0, std::memory_order_relaxed); }

bool Exposure::has_seen(const c10::StorageImpl* storage) {
  return round_of(storage).load(std::memory_order_relaxed) == last_round;
}

}  // namespace simmer::fusion
