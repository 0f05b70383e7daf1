#include "tuner/history/record_status.h"

#include <ATen/Parallel.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <fmt/format.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <algorithm>

#include "cache/record.h"
#include "tuner/device/processor.h"
#include "tuner/history/record_index.h"
#include "tuner/stats/log.h"

namespace simmer::tuner {
namespace {

using Kind = RecordStatus::Kind;
using Implementations = std::vector<const Implementation*>;

std::string text_of(const cache::Gpu& gpu) {
  return gpu.name + " (" + std::to_string(gpu.processors) +
         (gpu.capability == 0 ? " threads)" : " multiprocessors)");
}

const cache::Finding* first_finding(const cache::Record& record, const std::string& name) {
  const auto found = std::ranges::find(record.findings, name, &cache::Finding::implementation);
  return found == record.findings.end() ? nullptr : &*found;
}

/// Empty if the record's findings about it still stand.
std::string change_of(const Implementation& implementation, const cache::Record& record) {
  const cache::Finding* const finding = first_finding(record, implementation.name());
  if (finding == nullptr) {
    return implementation.name() + " has not been tried";
  }
  const std::string fingerprint = implementation.fingerprint();
  return finding->fingerprint == fingerprint
             ? ""
             : implementation.name() + " has changed from '" + finding->fingerprint + "' to '" +
                   fingerprint + "'";
}

std::string why_stock_is_in_doubt(const cache::Record& record, const Implementations& eligible) {
  for (const Implementation* implementation : eligible) {
    if (std::string change = change_of(*implementation, record); !change.empty()) {
      return change;
    }
  }
  return "its trial is incomplete";
}

std::string name_of_winner(const cache::Record& record) {
  return record.winner.substr(0, record.winner.find(':'));
}

RecordStatus lacking(Kind kind, const std::string& what) {
  return {.kind = kind, .why = "it serves only a job that adds " + what, .needs_additions = true};
}

std::string why_winner_is_lost(const cache::Record& record, const Implementations& eligible) {
  const std::string name = name_of_winner(record);
  const auto found = std::ranges::find(eligible, name, &Implementation::name);
  if (found == eligible.end()) {
    return "no implementation " + name + " serves this case";
  }
  const std::string change = change_of(**found, record);
  return change.empty() ? "its winner is malformed or was not validated" : change;
}

RecordStatus judge_findings(const cache::Record& record, const Registry& registry, const Op& op,
                            const Implementations& eligible) {
  const ResolvedRecord past = RecordIndex(registry).resolve(op, record);
  const bool is_final = past.covers(eligible);
  if (record.winner == kStock) {
    return is_final ? RecordStatus{.is_final = true}
                    : RecordStatus{Kind::kChanged, why_stock_is_in_doubt(record, eligible)};
  }
  if (const std::string name = name_of_winner(record);
      std::ranges::count(registry.implementations(op), name, &Implementation::name) == 0) {
    return lacking(Kind::kChanged, "the implementation " + name);
  }
  return std::ranges::count(eligible, past.winner.implementation) > 0
             ? RecordStatus{.is_final = is_final}
             : RecordStatus{Kind::kChanged, why_winner_is_lost(record, eligible)};
}

/// Asking an implementation whether it supports a case may need the GPU.
Implementations those_tried(const cache::Record& record, const Registry& registry, const Op& op) {
  Implementations tried = registry.implementations(op);
  std::erase_if(tried, [&](const Implementation* implementation) {
    return first_finding(record, implementation->name()) == nullptr;
  });
  return tried;
}

}  // namespace

const std::string& torch_version() {
  const auto part = [](int shift) { return (aoti_torch_abi_version() >> shift) & 0xff; };
  static const auto* const text =
      new std::string(fmt::format("{}.{}.{}", part(56), part(48), part(40)));
  return *text;
}

RecordStatus status_of(const cache::Record& record, const Registry& registry,
                       std::span<const cache::Gpu> gpus) {
  if (!gpus.empty() && std::ranges::count(gpus, record.gpu) == 0) {
    return {Kind::kOtherGpu, "it is for " + text_of(record.gpu) + ", not " + text_of(gpus.front())};
  }
  if (record.torch != torch_version()) {
    return {Kind::kOtherTorch, "it is for torch " + record.torch + ", not " + torch_version()};
  }
  const Op* const op = registry.find_op(record.op);
  if (op == nullptr) {
    return lacking(Kind::kUnknownOp, "the op " + record.op);
  }
  const bool is_cpu = record.gpu.capability == 0;
  Implementations eligible;
  try {
    const Case c = Case::parse(*op, is_cpu ? c10::Device(c10::kCPU) : c10::Device(c10::kCUDA, 0),
                               record.case_text);
    // Which implementations take a case on a CPU depends on the number of threads.
    const bool has_device =
        !gpus.empty() || (is_cpu && record.gpu.processors == at::get_num_threads());
    eligible = has_device ? registry.implementations(c) : those_tried(record, registry, *op);
    if (has_device && eligible.empty()) {
      return {Kind::kBadCase, "no implementation takes its case"};
    }
  } catch (const std::exception& error) {
    return {Kind::kBadCase, "its case is invalid: " + log::summary(error)};
  }
  if (!cache::is_tuned(record)) {
    return {Kind::kUntuned, "a job met its case, which has not been tuned"};
  }
  try {
    return judge_findings(record, registry, *op, eligible);
  } catch (const std::exception& error) {
    return {Kind::kChanged, "a library that it needs is missing: " + log::summary(error)};
  }
}

std::vector<cache::Gpu> local_gpus() {
  const auto& cuda = at::detail::getCUDAHooks();
  const int count = cuda.hasCUDA() ? cuda.deviceCount() : 0;
  std::vector<cache::Gpu> gpus;
  for (int index = 0; index < count; ++index) {
    cache::Gpu gpu = make_gpu({c10::kCUDA, static_cast<c10::DeviceIndex>(index)})->identity();
    if (std::ranges::count(gpus, gpu) == 0) {
      gpus.push_back(std::move(gpu));
    }
  }
  gpus.push_back(make_cpu()->identity());
  return gpus;
}

}  // namespace simmer::tuner
