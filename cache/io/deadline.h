#pragma once

#include <chrono>
#include <memory>

#include "cache/io/file_system.h"

namespace simmer::cache {

inline constexpr std::chrono::milliseconds kFileDeadline = std::chrono::seconds(10);

/// Makes each call of `inner` on a thread of its own, and fails with std::errc::timed_out if it
/// shows no progress for `deadline`. A call that hangs cannot be cancelled, so it is left behind.
/// While it lasts, its path fails at once, and so does a folder with two such calls.
///
/// The result is thread-safe if `inner` is.
std::shared_ptr<FileSystem> with_deadline(
    std::shared_ptr<FileSystem> inner = std::make_shared<FileSystem>(),
    std::chrono::milliseconds deadline = kFileDeadline);

}  // namespace simmer::cache
