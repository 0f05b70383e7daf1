#pragma once

#include <string>

namespace simmer::tuner {

/// While one lives, this thread is inside an NVTX range of the domain "simmer", so that a profile
/// tells the tuner's work from the job's. Does nothing without a profiler, or without NVTX.
class ProfileRange {
 public:
  explicit ProfileRange(const std::string& name);
  ~ProfileRange();
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
};

}  // namespace simmer::tuner
