#pragma once

#include <ATen/record_function.h>
#include <c10/core/AutogradState.h>
#include <c10/util/Exception.h>

#include "references/core/bypass.h"

namespace simmer::tuner {

/// Keeps a TBB thread's ops away from the hooks, the profiler, the user's warning filters and
/// autograd's threads. A task may land on any thread, so each starts with one of these.
class QuietThread {
 public:
  QuietThread() : autograd_before_(c10::AutogradState::get_tls_state()) {
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  }
  ~QuietThread() { c10::AutogradState::set_tls_state(autograd_before_); }
  QuietThread(const QuietThread&) = delete;
  QuietThread& operator=(const QuietThread&) = delete;

 private:
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  };

  Bypass bypass_;
  at::DisableRecordFunctionGuard no_profiler_;
  Silence silence_;
  c10::WarningUtils::WarningHandlerGuard no_warnings_{&silence_};
  c10::AutogradState autograd_before_;
};

}  // namespace simmer::tuner
