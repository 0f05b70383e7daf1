#include "tuner/trial/crash_guard.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <exception>
#include <fstream>
#include <iterator>
#include <utility>
#include <vector>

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

}  // namespace

CrashGuard::CrashGuard(cache::CrashLog& crash_log, const Classified& subject,
                       const Processor& processor)
    : crash_log_(crash_log),
      processor_(processor),
      op_(*subject.c.op),
      place_(processor.identity().name + " | " + subject.c.op->name() + " " + subject.class_text),
      case_text_(subject.c.text()) {}

std::string CrashGuard::suspect(const Candidate& candidate) const {
  return place_ + " | " + candidate.name() + " | " + candidate.implementation->fingerprint();
}

bool CrashGuard::is_quarantined(const Candidate& candidate) {
  const std::string name = suspect(candidate);
  const std::string in_service = ServingCrashGuard::prefix(processor_, op_, candidate);
  return crash_log_.is_quarantined(name) || crash_log_.quarantines_any_starting_with(in_service);
}

void CrashGuard::require_device() {
  if (!event_) {
    event_ = processor_.make_event();
  }
  // Once a fault has killed a CUDA context, every call fails.
  event_->place();
  event_->is_reached();
}

void CrashGuard::watch(std::span<const Candidate> candidates, Processor::Body launch) {
  require_device();
  std::vector<std::string> suspects;
  for (const Candidate& candidate : candidates) {
    if (!candidate.is_stock()) {
      suspects.push_back(suspect(candidate));
    }
  }
  watched_.insert(suspects.begin(), suspects.end());
  const cache::CrashLog::Note note = crash_log_.open(suspects, case_text_);
  auto ending = cache::CrashLog::Ending::kDeviceFailed;
  const auto close = c10::make_scope_exit([&] { crash_log_.close(note, ending); });
  std::exception_ptr failure;
  try {
    launch();
  } catch (...) {
    failure = std::current_exception();
  }
  require_device();
  ending = cache::CrashLog::Ending::kSurvived;
  if (failure) {
    std::rethrow_exception(failure);
  }
}

void CrashGuard::clear() {
  for (const std::string& name : watched_) {
    crash_log_.clear(name, case_text_);
  }
}

ServingCrashGuard::ServingCrashGuard(const std::filesystem::path& cache,
                                     const FileSystemFactory& make_file_system, Clock clock)
    : is_enabled_(!cache.empty()),
      clock_(clock),
      // No warning, since the store gives one for a cache that cannot be used.
      crash_log_(
          cache, [](const std::string& trouble) { log::debug(trouble); },
          make_file_system(kFilePatience)) {}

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
  has_strikes_ = crash_log_.has_strikes();
  keeps_run_on_stock_ = crash_log_.is_quarantined(command_);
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
  return crash_log_.quarantines_any_starting_with(name);
}

void ServingCrashGuard::wait_for(const Event& event) const {
  clock_.poll(50, kLongestDeviceWaitUs, [&] { return event.is_reached(); });
}

void ServingCrashGuard::watch(const Processor& processor, const Case& c, const Candidate& candidate,
                              Processor::Body launch) {
  if (!is_enabled_ || processor.is_capturing()) {
    launch();
    return;
  }
  const double before_us = clock_.stopwatch_us();
  OpenCall call{&processor, prefix(processor, *c.op, candidate) + c.text()};
  {
    const BlockedSignals blocked;
    std::unique_lock lock(mutex_);
    call.is_suspected = crash_log_.score_of(call.suspect) > 0;
    if (call.is_suspected ||
        spent_us_ < kNotingCreditUs + (kNotingShare * (clock_.now_us() - started_us_))) {
      call.end = processor.make_event();
      if (call.is_suspected) {
        // A fault of the work before it must not count against the suspect.
        lock.unlock();
        call.end->place();
        wait_for(*call.end);
        lock.lock();
      }
      call.note = crash_log_.open({&call.suspect, 1}, "");
      spent_us_ += clock_.stopwatch_us() - before_us;
    }
  }
  const auto after_launch = c10::make_scope_exit([&] { follow(std::move(call)); });
  launch();
}

void ServingCrashGuard::follow(OpenCall call) {
  if (call.note.empty()) {
    return;
  }
  try {
    call.end->place();
    if (call.is_suspected) {
      wait_for(*call.end);
    }
  } catch (const std::exception& error) {
    log::debug(log::summary(error));  // close_if_ended() meets the failure again
  }
  const double before_us = clock_.stopwatch_us();
  const BlockedSignals blocked;
  const std::scoped_lock lock(mutex_);
  open_calls_.push_back(std::move(call));
  std::erase_if(open_calls_, [this](const OpenCall& open) { return close_if_ended(open); });
  spent_us_ += clock_.stopwatch_us() - before_us;
}

bool ServingCrashGuard::close_if_ended(const OpenCall& call) {
  try {
    if (!call.processor->has_failed()) {
      if (!call.end->is_reached()) {
        return false;
      }
      crash_log_.clear(call.suspect, "");
    }
  } catch (const std::exception& error) {
    log::debug(log::summary(error));
  }
  const bool has_failed = call.processor->has_failed();
  has_found_the_fault_ = has_found_the_fault_ || (has_failed && call.is_suspected);
  crash_log_.close(call.note, has_failed ? Ending::kDeviceFailed : Ending::kSurvived);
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
      crash_log_.close(call.note, Ending::kSurvived);
    }
  }
  if (!device_has_failed || keeps_run_on_stock_) {
    crash_log_.clear(command_, "");
  } else if (has_left_stock && !has_found_the_fault_) {
    crash_log_.close(crash_log_.open({&command_, 1}, ""), Ending::kDeviceFailed);
  }
}

}  // namespace simmer::tuner
