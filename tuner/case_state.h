#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "references/case.h"
#include "tuner/activity.h"
#include "tuner/choice.h"

namespace simmer::tuner {

class Site;
class Snapshot;

/// How the cases of one class come and go in this job.
struct ClassActivity {
  explicit ClassActivity(double now) : arrivals(now) {}

  /// Whether the job keeps bringing new shapes, rather than repeating those of its first step.
  bool is_changing() const { return arrivals.ticks.get() >= 4; }

  Activity arrivals;  // ticks with new cases, and counts the calls of those that are young
  Counter cases;
  Counter explored;  // cases queued for the class's sake
};

/// One case in this process: what serves it and what the tuner wants from it. Shared between the
/// hooks and the tuner.
struct CaseState : std::enable_shared_from_this<CaseState> {
  CaseState(Case description, Site& place, double now)
      : site(place), activity(now), c(std::move(description)) {}

  // Every call reads these, so they stand together.
  Site& site;
  /// Taken and filled by the next call.
  std::atomic<Snapshot*> wanted_snapshot = nullptr;
  /// Still to be tuned, so the hook reports its calls.
  std::atomic<bool> pending = false;
  /// Its next call is to be admitted as a new case.
  std::atomic<bool> retired = false;
  ChoiceHistory choices;
  Activity activity;

  const Case c;
  /// Bits may not depend on timing: the job is frozen or deterministic.
  bool repeatable = false;
  /// Stored, deterministic winners may serve although the case is exact.
  bool may_borrow = false;
  std::string class_text;
  std::shared_ptr<ClassActivity> class_activity;
};

}  // namespace simmer::tuner
