#pragma once

#include <string>
#include <string_view>
#include <vector>

/// What the build tells the library about its own sources. A `path` is a file's path within the
/// project, or one that ends with that, such as __FILE__.
namespace simmer::kernels {

struct SourceFile {
  const char* name;
  const char* text;
};

/// A .cu or .cuh file of kernels/. Throws std::logic_error if there is none.
SourceFile embedded(std::string_view path);

/// The .cuh files that `text` includes, however indirectly.
std::vector<SourceFile> headers_of(std::string_view text);

/// Changes with the files beside this one, and with all the project's code that they can run.
std::string source_hash(std::string_view path);

}  // namespace simmer::kernels
