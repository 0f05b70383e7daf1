#include "tuner/gain/step_finder.h"

#include <span>
#include <utility>

namespace simmer::steps {
namespace {

/// By the failure function of Knuth, Morris and Pratt.
std::size_t shortest_period(std::span<const std::size_t> calls) {
  std::vector<std::size_t> border(calls.size());
  for (std::size_t i = 1; i < calls.size(); ++i) {
    std::size_t length = border[i - 1];
    while (length > 0 && calls[i] != calls[length]) {
      length = border[length - 1];
    }
    border[i] = length + (calls[i] == calls[length] ? 1 : 0);
  }
  return calls.size() - border.back();
}

}  // namespace

void StepFinder::on_backward(std::uint64_t forward_thread) {
  forward_thread_ = forward_thread;
  has_gradients_ = true;
}

std::optional<Boundary> StepFinder::on_optimizer() {
  return std::exchange(has_gradients_, false) ? std::optional(count(Sign::kOptimizer))
                                              : std::nullopt;
}

std::optional<Boundary> StepFinder::on_call(std::uint64_t thread, std::size_t op) {
  // Other threads, such as a data loader's, go on calling during the backward pass.
  if (last_.sign != Sign::kOptimizer && forward_thread_ == thread) {
    forward_thread_.reset();
    return count(Sign::kBackward);
  }
  if (last_.sign == Sign::kSequence && follows(thread) && ends_sequence(op)) {
    return count(Sign::kSequence);
  }
  return std::nullopt;
}

Boundary StepFinder::count(Sign sign) {
  last_ = {sign, sign == last_.sign ? last_.steps + 1 : 0};
  return last_;
}

/// A server may load its model on one thread and run it on another.
bool StepFinder::follows(std::uint64_t thread) {
  constexpr std::size_t kLongestSilence = 4096;
  if (thread != followed_thread_ && followed_thread_ != 0 && ++calls_of_others_ < kLongestSilence) {
    return false;
  }
  followed_thread_ = thread;
  calls_of_others_ = 0;
  return true;
}

bool StepFinder::ends_sequence(std::size_t op) {
  // The calls are kept, so that a model's layers give way to the longer sequence that holds them.
  if (!sequence_.empty() && sequence_[place_] != op) {
    sequence_.clear();
    last_.steps = -1;
  }
  if (calls_.size() == kMostCalls) {
    calls_.erase(calls_.begin(), calls_.begin() + (kMostCalls / 2));
    next_search_ = 0;
  }
  calls_.push_back(op);
  if (!sequence_.empty()) {
    place_ = (place_ + 1) % sequence_.size();
    return place_ == 0;
  }
  if (calls_.size() >= next_search_) {
    search();
  }
  return false;
}

/// The earlier half of the calls is left out, since a job begins with its set-up.
void StepFinder::search() {
  const auto recent = std::span(calls_).last(calls_.size() / 2);
  if (const std::size_t period = shortest_period(recent);
      period * kFewestRepeats <= recent.size()) {
    sequence_.assign(recent.end() - static_cast<std::ptrdiff_t>(period), recent.end());
    place_ = 0;
  }
  next_search_ = calls_.size() + (calls_.size() / 4);
}

}  // namespace simmer::steps
