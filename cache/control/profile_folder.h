#pragma once

/// How `simmer profile` and its job talk: through a variable, and files in a folder of its own.
namespace simmer::cache::profile_folder {

/// A JSON object with `folder`, `steps` and `warmup_seconds`.
inline constexpr const char* kVariable = "SIMMER_PROFILE_TASK";

inline constexpr const char* kTrainingReport = "training.json";
/// It gives way to the other, since a job may evaluate or prepare its data before it trains.
inline constexpr const char* kSequenceReport = "sequence.json";
/// Each file with this ending says why there is no report so far. The last by name counts.
inline constexpr const char* kExcuse = ".txt";

}  // namespace simmer::cache::profile_folder
