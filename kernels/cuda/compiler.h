#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/common/embedded.h"
#include "references/chain/anchor.h"

namespace simmer::kernels {

/// One kernel to compile. Its entry point is `extern "C"` and called `entry`. The macro
/// ENTRY_<entry> is defined, so that a file with several kernels can leave out the others.
struct KernelSource {
  std::string entry;
  /// Comes between device.cuh and the file: the constants and types that select one variant of it.
  std::string prelude;
  SourceFile file;
  /// If it is an anchor, which moves these tensors through ports.cuh.
  std::optional<chain::Ports> ports;
  bool rereads = true;
  /// For a kernel that takes more than 48 KiB at its launch.
  int most_shared_bytes = 0;
  /// Whether it has instructions that only GPUs of the very same compute capability run.
  bool is_specific = false;

  std::vector<SourceFile> headers() const { return headers_of(prelude + file.text); }
};

/// Machine code for a compute capability such as 90, or PTX if NVRTC is too old to make any that
/// runs there. Needs no GPU. Throws with NVRTC's log.
std::string compile(const KernelSource& source, int capability);

/// For fingerprints: "nvrtc 13.0".
std::string compiler_version();

}  // namespace simmer::kernels
