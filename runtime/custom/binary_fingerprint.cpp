#include "runtime/custom/binary_fingerprint.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <set>
#include <sstream>

namespace simmer::runtime {
namespace {

/// The linker's hash of a whole library stands at the start of its first segment.
constexpr std::size_t kMostBytesOfASegment = 16 << 20;

/// Records name torch's version anyway, and the others differ between the hosts of a fleet.
bool is_ignored(std::string_view library) {
  constexpr std::array kPrefixes{"ld-",       "libc.",     "libc10",  "libcuda.",   "libdl.",
                                 "libgcc_s",  "libgomp",   "libm.",   "libpthread", "librt.",
                                 "libsimmer", "libstdc++", "libtorch"};
  return std::ranges::any_of(kPrefixes,
                             [&](const char* each) { return library.starts_with(each); });
}

/// As loaded, since the file may have been replaced. Read-only segments are never relocated.
std::string digest_of_code(const link_map& object) {
  struct Search {
    const link_map& object;
    std::string digests;
  } search{object};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* data) {
        auto& [wanted, digests] = *static_cast<Search*>(data);
        if (info->dlpi_addr != wanted.l_addr || std::strcmp(info->dlpi_name, wanted.l_name) != 0) {
          return 0;
        }
        for (int i = 0; i < info->dlpi_phnum; ++i) {
          const auto& segment = info->dlpi_phdr[i];
          if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            const auto* bytes = reinterpret_cast<const char*>(info->dlpi_addr + segment.p_vaddr);
            digests += std::to_string(segment.p_filesz) +
                       digest_of({bytes, std::min(segment.p_filesz, kMostBytesOfASegment)});
          }
        }
        return 1;
      },
      &search);
  return search.digests;
}

void add_with_dependencies(const link_map& object, std::set<const link_map*>& seen,
                           std::string& text) {
  if (!seen.insert(&object).second) {
    return;
  }
  text += digest_of_code(object);
  const char* names = nullptr;
  for (const auto* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_STRTAB) {
      // Whether the loader has relocated it depends on the architecture.
      const auto given = entry->d_un.d_ptr;
      const auto address = given < object.l_addr ? given + object.l_addr : given;
      names = reinterpret_cast<const char*>(address);  // NOLINT(performance-no-int-to-ptr)
    }
  }
  for (const auto* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != DT_NEEDED || is_ignored(names + entry->d_un.d_val)) {
      continue;
    }
    if (void* const library = dlopen(names + entry->d_un.d_val, RTLD_LAZY | RTLD_NOLOAD)) {
      if (link_map* needed = nullptr;
          dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&needed)) == 0) {
        add_with_dependencies(*needed, seen, text);
      }
      dlclose(library);
    }
  }
}

}  // namespace

std::string binary_fingerprint(const void* address) {
  Dl_info info{};
  link_map* object = nullptr;
  std::set<const link_map*> seen;
  std::string text;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) != 0) {
    add_with_dependencies(*object, seen, text);
  }
  return digest_of(text);
}

std::string digest_of(std::string_view text) {
  std::ostringstream digest;
  digest << std::hex << std::hash<std::string_view>()(text);
  return digest.str();
}

}  // namespace simmer::runtime
