#include "tuner/trial/crash_guard.h"

#include <c10/util/ScopeExit.h>

#include <exception>
#include <vector>

#include "tuner/choice/serving_crash_guard.h"
#include "tuner/raised.h"

namespace simmer::tuner {

CrashGuard::CrashGuard(cache::CrashLog& journal, std::atomic<bool>& in_files,
                       const Classified& subject, const Processor& processor)
    : journal_(journal),
      in_files_(in_files),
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
  const auto in_files = raised(in_files_);
  return journal_.is_quarantined(name) || journal_.quarantines_any_starting_with(in_service);
}

void CrashGuard::require_device() {
  if (!marker_) {
    marker_ = processor_.make_marker();
  }
  // Once a fault has killed a CUDA context, every call fails.
  marker_->place();
  marker_->is_reached();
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
  cache::CrashLog::Note note;
  {
    const auto in_files = raised(in_files_);
    note = journal_.open(suspects, case_text_);
  }
  auto ending = cache::CrashLog::Ending::kDeviceFailed;
  const auto close = c10::make_scope_exit([&] {
    const auto in_files = raised(in_files_);
    journal_.close(note, ending);
  });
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

void CrashGuard::acquit() {
  const auto in_files = raised(in_files_);
  for (const std::string& name : watched_) {
    journal_.clear(name, case_text_);
  }
}

}  // namespace simmer::tuner
