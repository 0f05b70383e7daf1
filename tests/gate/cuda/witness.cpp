// Opens the gate, and has CUPTI list all work that reaches the GPU. Each piece must come from a
// call of the driver that has just passed the gate. For witnessed.py.

#include <cupti.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "runtime/gate/gate.h"

namespace {

std::mutex mutex;
std::set<std::uint32_t> calls_seen;
std::multimap<std::uint32_t, std::string> work;  // by the call that it came from
std::atomic<bool> is_blind = false;
thread_local bool has_passed = false;

int on_gate() noexcept {
  has_passed = !is_blind;
  return 0;
}

void on_call(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
             const void* data) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_ENTER && std::exchange(has_passed, false)) {
    const std::scoped_lock lock(mutex);
    calls_seen.insert(call.correlationId);
  }
}

void give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *size = 1 << 22;
  *buffer = static_cast<std::uint8_t*>(std::malloc(*size));
  *most_records = 0;
}

void take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 std::size_t /*size*/, std::size_t used) {
  const std::scoped_lock lock(mutex);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<CUpti_ActivityKernel10*>(record);
      work.emplace(std::uint32_t{kernel.correlationId}, kernel.name);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      work.emplace(std::uint32_t{reinterpret_cast<CUpti_ActivityMemcpy6*>(record)->correlationId},
                   "memcpy");
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      work.emplace(std::uint32_t{reinterpret_cast<CUpti_ActivityMemset4*>(record)->correlationId},
                   "memset");
    }
  }
  std::free(buffer);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Returns 0, or prints why not.
int witness_start() try {
  simmer::gate::open("libcuda.so.1", on_gate);
  CUpti_SubscriberHandle subscriber = nullptr;
  int error = cuptiSubscribe(&subscriber, on_call, nullptr) |
              cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API) |
              cuptiActivityRegisterCallbacks(give_buffer, take_buffer);
  for (const auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                          CUPTI_ACTIVITY_KIND_MEMSET}) {
    error |= cuptiActivityEnable(kind);
  }
  return error;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return -1;
}

/// For the control: the witness must notice work that the gate has not seen.
void witness_blind(int blinds) { is_blind = blinds != 0; }

/// A line for each piece of work since the last call: "seen NAME" or "unseen NAME". The GPU must be
/// idle.
const char* witness_report() {
  static std::string report;
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(mutex);
  report.clear();
  for (const auto& [call, name] : std::exchange(work, {})) {
    report += (calls_seen.contains(call) ? "seen " : "unseen ") + name + '\n';
  }
  return report.c_str();
}
}
#pragma GCC visibility pop
