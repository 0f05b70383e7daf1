#pragma once

#include <sys/syscall.h>  // glibc 2.28 has no gettid()
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace simmer::cache {

inline bool is_another_thread_at_work(const std::filesystem::path& task) {
  std::string status;
  std::getline(std::ifstream(task / "stat"), status);
  const bool is_asleep = status.empty() || status.find(") S ") != std::string::npos;
  return !is_asleep && task.filename() != std::to_string(syscall(SYS_gettid));
}

/// Forks once the other threads rest. Those of finished file calls may still be ending, and under
/// AddressSanitizer a child that inherits one of their locks can start no thread.
inline pid_t quiet_fork() {
  constexpr int kMostMilliseconds = 5000;
  for (int waited = 0; waited < kMostMilliseconds; ++waited) {
    if (std::ranges::none_of(std::filesystem::directory_iterator("/proc/self/task"),
                             is_another_thread_at_work)) {
      break;
    }
    ::usleep(1000);
  }
  return ::fork();
}

}  // namespace simmer::cache
