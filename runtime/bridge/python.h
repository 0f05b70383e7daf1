#pragma once

#include <cstdint>

#include "references/core/overload.h"

/// Calls into Python without its ABI: the package implements the dispatcher op `_simmer::python`.
/// tools/python/simmer/_callbacks.py is the other side.
namespace simmer::runtime::python {

struct Answer {
  std::vector<c10::IValue> tensors;
  bool truth = false;
};

/// Takes Python's lock, so the caller must hold none that a job's thread may want. The function's
/// failure is a std::runtime_error or c10::OutOfMemoryError.
Answer call(std::int64_t function, const Arguments& arguments, bool rehearse);

/// os.fork() holds Python's lock, without which the worker may be unable to reach the fork gate.
/// So Python closes the gate beforehand.
void before_fork();
void after_fork();

/// The interpreter is about to end: the tuner's calls throw tuner::Interrupted from now on.
void close();
/// Gives up on a worker that is blocked in Python. Returns a signal that stops a thread for good,
/// which would otherwise crash if it woke during the interpreter's finalisation.
int abandon_worker();
bool has_abandoned_worker();

}  // namespace simmer::runtime::python
