#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/record.h"
#include "references/core/registry.h"

namespace simmer::tuner {

/// Whether a stored record would serve a job of this build and torch, and if not, why.
struct RecordStatus {
  /// The first obstacle, in this order.
  enum class Kind : std::uint8_t {
    kUsable,
    kOtherGpu,
    kOtherTorch,
    kUnknownOp,
    kBadCase,  // it does not parse, or no implementation takes it
    kUntuned,
    kChanged,  // the winner has changed or is gone; or stock won, and a rival has changed or is new
  };

  Kind kind = Kind::kUsable;
  /// A clause such as "it was tuned with torch 2.10.0, not 2.11.0". Empty if it is usable.
  std::string why;
  /// Usable, and a new trial would add nothing. If only a loser has changed, the winner serves
  /// while the case is tuned again.
  bool is_final = false;
  /// Its op or its winner is unknown here. A job may add them, as the catalogue and plug-ins do.
  bool needs_additions = false;

  bool is_usable() const { return kind == Kind::kUsable; }
};

/// That of the torch in this process, as in "2.11.0". A core serves all patch releases of its
/// torch, but a verdict holds only for the one that it was reached against.
const std::string& torch_version();

/// The record must be for one of `gpus`. With none given, any will do and no GPU is needed; the
/// case of a GPU's record is then only parsed. Does not throw for any record.
RecordStatus status_of(const cache::Record& record, const Registry& registry,
                       std::span<const cache::Gpu> gpus = {});

/// The kinds of GPU in this machine, and last its CPU.
std::vector<cache::Gpu> local_gpus();

}  // namespace simmer::tuner
