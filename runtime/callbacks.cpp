#include "runtime/callbacks.h"

#include <algorithm>
#include <mutex>
#include <vector>

namespace simmer::runtime {
namespace {

/// Held across a fork.
constinit std::mutex global_mutex;

/// Never destroyed: the job may fork during exit.
std::vector<GlobalCallback*>& global_callbacks() {
  static auto* const only = new std::vector<GlobalCallback*>;
  return *only;
}

}  // namespace

void watch_ranges(at::RecordFunctionCallback callback) {
  const auto is_same = [&](const auto& entry) {
    return entry.callback_.start() == callback.start();
  };
  if (std::ranges::none_of(at::get_record_function_tls_().sorted_tls_callbacks_, is_same)) {
    // Ops are in another scope, so they pay nothing for this.
    at::addThreadLocalCallback(callback.scopes({at::RecordScope::USER_SCOPE}));
  }
}

GlobalCallback::GlobalCallback(const at::RecordFunctionCallback& callback) : callback_(callback) {
  const std::scoped_lock lock(global_mutex);
  global_callbacks().push_back(this);
  handle_ = at::addGlobalCallback(callback_);
}

GlobalCallback::~GlobalCallback() {
  const std::scoped_lock lock(global_mutex);
  at::removeCallback(handle_);
  std::erase(global_callbacks(), this);
}

void GlobalCallback::withdraw_all() {
  global_mutex.lock();
  for (const GlobalCallback* each : global_callbacks()) {
    at::removeCallback(each->handle_);
  }
}

void GlobalCallback::restore_all() {
  for (GlobalCallback* each : global_callbacks()) {
    each->handle_ = at::addGlobalCallback(each->callback_);
  }
  global_mutex.unlock();
}

void GlobalCallback::hold_back_forks(c10::function_ref<void()> during) {
  const std::scoped_lock lock(global_mutex);
  during();
}

}  // namespace simmer::runtime
