#include "runtime/forks.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string_view>

#include "runtime/callbacks.h"
#include "tuner/device/fork_gate.h"

namespace simmer::runtime {
namespace {

/// The process that Simmer's state belongs to; 0 before the start.
std::atomic<pid_t> owner = 0;
std::atomic<bool> has_been_inherited = false;
std::atomic<bool> stays_fresh = true;
void (*tell_child)(bool) = nullptr;

/// Held across a fork, so that no ForkGuard begins meanwhile.
constinit std::mutex forking;
std::atomic<int> fork_guards = 0;

void prepare_fork() {
  constexpr double kPollUs = 100;
  tuner::ForkGate::close();
  forking.lock();
  tuner::Clock().poll(kPollUs, tuner::kSecond, [] { return !stays_fresh || fork_guards == 0; });
  GlobalCallback::withdraw_all();
}

void resume_parent() {
  GlobalCallback::restore_all();
  forking.unlock();
  tuner::ForkGate::open();
}

void resume_child() {
  GlobalCallback::restore_all();
  forking.unlock();
  tuner::ForkGate::reset();
  has_been_inherited = true;
  stays_fresh = stays_fresh && fork_guards == 0;
  if (stays_fresh) {
    owner = getpid();
  }
  tell_child(stays_fresh);
}

}  // namespace

void watch_forks(void (*in_child)(bool is_served)) {
  owner = getpid();
  tell_child = in_child;
  pthread_atfork(prepare_fork, resume_parent, resume_child);
}

bool is_fresh() { return stays_fresh; }

void end_freshness() {
  if (stays_fresh && is_data_worker()) {
    owner = -1;
  }
  stays_fresh = false;
}

bool is_forked_child() {
  return owner != 0 && (owner != getpid() || (stays_fresh && is_data_worker()));
}

bool is_inherited() { return has_been_inherited; }

bool is_data_worker() {
  // Torch names the worker's thread before it touches the data set, and new threads take the name.
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return std::string_view(name.data()) == "pt_data_worker";
}

ForkGuard::ForkGuard() : is_counted_(stays_fresh) {
  if (is_counted_) {
    const std::scoped_lock lock(forking);
    ++fork_guards;
  }
}

ForkGuard::~ForkGuard() {
  if (is_counted_) {
    --fork_guards;
  }
}

}  // namespace simmer::runtime
