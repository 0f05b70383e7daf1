#pragma once

#include <filesystem>

namespace simmer::cache {

/// A name for a file of records that has never been used: "RANDOM-PID.jsonl".
std::filesystem::path new_record_file(const std::filesystem::path& folder);
/// Whether Simmer made the name up. It never renames or deletes any other file.
bool is_own_record_file(const std::filesystem::path& file);
/// Whether it is read as part of its folder.
bool is_record_file(const std::filesystem::path& file);

/// A name that readers pass over, for a file until it is complete.
std::filesystem::path new_temporary_file(const std::filesystem::path& folder);
bool is_temporary_file(const std::filesystem::path& file);

/// Where this user's compiled kernels are kept.
std::filesystem::path kernel_folder(const std::filesystem::path& cache);
bool is_kernel_file(const std::filesystem::path& file);

}  // namespace simmer::cache
