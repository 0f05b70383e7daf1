#pragma once

#include <c10/core/StorageImpl.h>

#include "references/core/thread_scope.h"

namespace simmer::fusion {

/// Notices when code asks a tensor for its address or its storage.
///
/// An extension may keep the address of a temporary and launch a kernel on it after the temporary
/// has died. On stock that works, so a result whose address has been seen is stored even then.
class Exposure {
 public:
  /// While one lives, what this thread asks for is not noted.
  using Trusted = ThreadScope<Exposure>;

  /// Once for each process; later calls do nothing. Throws std::runtime_error if it cannot be done
  /// or fails its self-test.
  static void install();

  /// Forgets what it has noted, and notes the storages on that type of device until stop().
  static void start(c10::DeviceType device);
  static void stop();
  /// True for all that were asked for since start(), and now and then for another.
  static bool has_seen(const c10::StorageImpl* storage);
};

}  // namespace simmer::fusion
