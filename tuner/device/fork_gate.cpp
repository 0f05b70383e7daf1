#include "tuner/device/fork_gate.h"

#include <atomic>
#include <utility>

namespace simmer::tuner {
namespace {

constexpr double kLongestCloseUs = 3 * kSecond;
constexpr double kForkPollUs = 100;

// No mutex, because a child would inherit that too.
std::atomic<int> forks = 0;
std::atomic<int> threads_inside = 0;
thread_local bool is_inside = false;

}  // namespace

bool ForkGate::move_to(bool inside) {
  if (inside && !is_inside) {
    for (++threads_inside; forks > 0; ++threads_inside) {
      --threads_inside;
      while (forks > 0) {
        Clock().sleep_us(kForkPollUs);
      }
    }
  } else if (!inside && is_inside) {
    --threads_inside;
  }
  return std::exchange(is_inside, inside);
}

void ForkGate::give_way() {
  if (forks > 0) {
    const Outside outside;
  }
}

void ForkGate::close(Clock clock) {
  ++forks;
  clock.poll(kForkPollUs, kLongestCloseUs, [] { return is_inside || threads_inside == 0; });
}

void ForkGate::open() { --forks; }

void ForkGate::reset() { forks = 0; }

}  // namespace simmer::tuner
