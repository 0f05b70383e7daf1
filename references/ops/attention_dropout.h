#pragma once

#include <ATen/core/Generator.h>
#include <c10/util/FunctionRef.h>

#include <span>

#include "references/core/thread_scope.h"
#include "references/ops/attention_backend.h"

namespace simmer {

/// While one lives, this thread's attention leaves the job's generator alone, and draws the same
/// mask each time.
using TrialDropout = ThreadScope<struct TrialDropoutTag>;

/// That of a call's scalars; 0 if they have none.
double dropout_rate(std::span<const double> scalars);

/// What a call of attention on this thread draws from.
at::Generator dropout_generator(c10::Device device);

/// The weights after stock's dropout, with the mask of trials.
at::Tensor dropped_out_in_trial(const at::Tensor& weights, double rate);

/// The steps of the math backend, with `drop_out` for its dropout: the backend itself can only draw
/// from the job's generator. The mask must be additive.
at::Tensor attend_in_steps(const AttentionArguments& arguments,
                           c10::function_ref<at::Tensor(const at::Tensor&)> drop_out);

}  // namespace simmer
