#include "runtime/gate/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <limits>
#include <locale>
#include <string>
#include <system_error>

namespace simmer::gate {
namespace {

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// That of all the bytes from `begin` to `end`, which may not have a gap.
int protection_of(std::uintptr_t begin, std::uintptr_t end) {
  std::ifstream maps("/proc/self/maps");
  maps.imbue(std::locale::classic());
  std::uintptr_t from = 0;
  std::uintptr_t to = 0;
  char dash = 0;
  for (std::string access; maps >> std::hex >> from >> dash >> to >> access;) {
    if (from <= begin && end <= to) {
      return PROT_READ | (access.at(1) == 'w' ? PROT_WRITE : 0) |
             (access.at(2) == 'x' ? PROT_EXEC : 0);
    }
    maps.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  throw std::runtime_error("the code to watch does not lie in one piece of /proc/self/maps");
}

void protect(void* pages, std::size_t size, int protection) {
  if (mprotect(pages, size, protection) != 0) {
    throw std::system_error(errno, std::generic_category(), "the system refuses mprotect");
  }
}

}  // namespace

Writable::Writable(void* begin, const void* end)
    : pages_(static_cast<std::byte*>(begin) - (address_of(begin) % sysconf(_SC_PAGESIZE))),
      size_(address_of(end) - address_of(pages_)),
      protection_(protection_of(address_of(begin), address_of(end))) {
  protect(pages_, size_, protection_ | PROT_WRITE);
}

Writable::~Writable() { mprotect(pages_, size_, protection_); }

const std::byte* load_code(std::span<const std::byte> code) {
  void* const pages =
      mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "the system refuses mmap");
  }
  std::memcpy(pages, code.data(), code.size());
  protect(pages, code.size(), PROT_READ | PROT_EXEC);
  return static_cast<const std::byte*>(pages);
}

}  // namespace simmer::gate
