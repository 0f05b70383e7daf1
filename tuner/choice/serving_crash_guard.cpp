#include "tuner/choice/serving_crash_guard.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <fstream>
#include <iterator>
#include <utility>

#include "references/support/blocked_signals.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

using Ending = cache::CrashLog::Ending;

/// The job's threads wait for these files, and a hang ends the noting for good.
constexpr std::chrono::seconds kFilePatience{1};
/// Where new shapes keep coming, notes get this much of the job's time, and so cover a sample.
constexpr double kNotingCreditUs = 100 * kMillisecond;
constexpr double kNotingShare = 0.002;
/// Not for ever: the stream may hold a collective that waits for this rank's next launch.
constexpr double kLongestDeviceWaitUs = 2 * kSecond;

std::string command_line_digest() {
  std::ifstream file("/proc/self/cmdline");
  return c10::sha1(std::string(std::istreambuf_iterator<char>(file), {})).str();
}

void wait_for(const Event& marker) {
  const double deadline = now_us() + kLongestDeviceWaitUs;
  while (!marker.is_reached() && now_us() < deadline) {
    sleep_us(50);
  }
}

}  // namespace

ServingCrashGuard::ServingCrashGuard(const std::filesystem::path& cache)
    : is_enabled_(!cache.empty()),
      // No warning, since the store gives one for a cache that cannot be used.
      journal_(
          cache, [](const std::string& trouble) { log::debug(trouble); },
          cache::with_deadline(std::make_shared<cache::FileSystem>(), kFilePatience)) {}

std::string ServingCrashGuard::prefix(const Processor& processor, const Op& op,
                                      const Candidate& candidate) {
  return "serving | " + processor.identity().name + " | " + op.name() + " | " +
         candidate.implementation->name() + " | " + candidate.implementation->fingerprint() + " | ";
}

void ServingCrashGuard::load() {
  const std::scoped_lock lock(mutex_);
  if (!command_.empty()) {
    return;
  }
  command_ = "command | " + command_line_digest();
  has_strikes_ = journal_.has_strikes();
  keeps_run_on_stock_ = journal_.is_quarantined(command_);
  if (keeps_run_on_stock_) {
    log::warn(
        "a kernel's fault ended the last two runs of this command while Simmer served calls, so "
        "stock serves this run");
  }
}

bool ServingCrashGuard::is_quarantined(const Processor& processor, const Op& op,
                                       const Candidate& candidate) {
  if (!has_strikes_) {
    return false;
  }
  const std::string name = prefix(processor, op, candidate);
  const BlockedSignals blocked;
  const std::scoped_lock lock(mutex_);
  return journal_.quarantines_any_starting_with(name);
}

void ServingCrashGuard::watch(const Processor& processor, const Case& c, const Candidate& candidate,
                              Processor::Body launch) {
  if (!is_enabled_ || processor.is_capturing()) {
    launch();
    return;
  }
  const double before_us = stopwatch_us();
  OpenCall call{&processor, prefix(processor, *c.op, candidate) + c.text()};
  bool is_suspected = false;
  {
    const BlockedSignals blocked;
    std::unique_lock lock(mutex_);
    is_suspected = journal_.score_of(call.suspect) > 0;
    if (is_suspected || spent_us_ < kNotingCreditUs + (kNotingShare * (now_us() - started_us_))) {
      call.end = processor.make_marker();
      if (is_suspected) {
        // A fault of the work before it must not count against the suspect.
        lock.unlock();
        call.end->place();
        wait_for(*call.end);
        lock.lock();
      }
      call.note = journal_.open({&call.suspect, 1}, "");
      spent_us_ += stopwatch_us() - before_us;
    }
  }
  const auto after_launch = c10::make_scope_exit([&] { follow(std::move(call), is_suspected); });
  launch();
}

void ServingCrashGuard::follow(OpenCall call, bool is_suspected) {
  if (call.note.empty()) {
    return;
  }
  try {
    call.end->place();
    if (is_suspected) {
      wait_for(*call.end);
    }
  } catch (const std::exception& error) {
    log::debug(log::summary(error));  // close_if_ended() meets the failure again
  }
  const double before_us = stopwatch_us();
  const BlockedSignals blocked;
  const std::scoped_lock lock(mutex_);
  open_calls_.push_back(std::move(call));
  std::erase_if(open_calls_, [this](const OpenCall& open) { return close_if_ended(open); });
  spent_us_ += stopwatch_us() - before_us;
}

bool ServingCrashGuard::close_if_ended(const OpenCall& call) {
  try {
    if (!call.processor->has_failed()) {
      if (!call.end->is_reached()) {
        return false;
      }
      journal_.clear(call.suspect, "");
    }
  } catch (const std::exception& error) {
    log::debug(log::summary(error));
  }
  const bool has_failed = call.processor->has_failed();
  has_blamed_a_call_ = has_blamed_a_call_ || has_failed;
  journal_.close(call.note, has_failed ? Ending::kDeviceFailed : Ending::kSurvived);
  return true;
}

bool ServingCrashGuard::collect() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(open_calls_, [this](const OpenCall& open) { return close_if_ended(open); });
  return !open_calls_.empty();
}

void ServingCrashGuard::conclude(bool device_has_failed, bool has_left_stock) {
  const BlockedSignals blocked;
  const std::scoped_lock lock(mutex_);
  if (command_.empty() || std::exchange(is_concluded_, true)) {
    return;
  }
  for (const OpenCall& call : std::exchange(open_calls_, {})) {
    if (!close_if_ended(call)) {
      journal_.close(call.note, Ending::kSurvived);
    }
  }
  if (!device_has_failed || keeps_run_on_stock_) {
    journal_.clear(command_, "");
  } else if (has_left_stock && !has_blamed_a_call_) {
    journal_.close(journal_.open({&command_, 1}, ""), Ending::kDeviceFailed);
  }
}

}  // namespace simmer::tuner
