#include "tuner/device/fork_gate.h"

#include <atomic>
#include <thread>
#include <utility>

#include "tuner/device/clock.h"

namespace simmer::tuner {
namespace {

constexpr double kLongestCloseUs = 3 * kSecond;
constexpr double kPollUs = 100;

// No mutex, because a child would inherit that too.
std::atomic<int> forks = 0;
std::atomic<int> threads_inside = 0;
thread_local bool is_inside = false;

/// Returns where the thread was.
bool move_to(bool inside) {
  if (inside && !is_inside) {
    for (++threads_inside; forks > 0; ++threads_inside) {
      --threads_inside;
      while (forks > 0) {
        std::this_thread::sleep_for(as_duration(kPollUs));
      }
    }
  } else if (!inside && is_inside) {
    --threads_inside;
  }
  return std::exchange(is_inside, inside);
}

}  // namespace

ForkGate::Inside::Inside() : was_inside_(move_to(true)) {}
ForkGate::Inside::~Inside() { move_to(was_inside_); }

ForkGate::Outside::Outside() : was_inside_(move_to(false)) {}
ForkGate::Outside::~Outside() { move_to(was_inside_); }

void ForkGate::give_way() {
  if (forks > 0) {
    const Outside outside;
  }
}

void ForkGate::close() {
  ++forks;
  const double deadline = now_us() + kLongestCloseUs;
  while (!is_inside && threads_inside > 0 && now_us() < deadline) {
    std::this_thread::sleep_for(as_duration(kPollUs));
  }
}

void ForkGate::open() { --forks; }

}  // namespace simmer::tuner
