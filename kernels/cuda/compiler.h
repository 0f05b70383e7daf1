#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace simmer::kernels {

/// A device source file embedded in the library.
struct SourceFile {
  const char* name;
  const char* text;
};

/// One kernel to compile. Its entry point is `extern "C"` and called `entry`.
struct KernelSource {
  std::string entry;
  /// Comes between device.cuh and the file: the constants and types that select one variant of it.
  std::string prelude;
  SourceFile file;
  std::vector<SourceFile> headers;
};

/// Machine code for a compute capability such as 90, or PTX if NVRTC is too old to make any that
/// runs there. Needs no GPU. Throws with NVRTC's log.
std::string compile(const KernelSource& source, int capability);

/// For fingerprints: "nvrtc 13.0".
std::string compiler_version();

}  // namespace simmer::kernels
