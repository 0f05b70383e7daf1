#pragma once

#include <atomic>
#include <string>

namespace simmer::kernels {

/// If set, it hears the name of each kernel that is about to be launched. It may be called inside
/// a call of the driver.
inline std::atomic<void (*)(const std::string&) noexcept> launch_observer = nullptr;

}  // namespace simmer::kernels
