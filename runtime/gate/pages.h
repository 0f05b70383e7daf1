#pragma once

#include <cstddef>
#include <span>

/// This process's memory map. All throw std::runtime_error.
namespace simmer::gate {

/// Makes code or constants writable for a while. They must lie in one mapping.
class Writable {
 public:
  Writable(void* begin, const void* end);
  ~Writable();
  Writable(const Writable&) = delete;
  Writable& operator=(const Writable&) = delete;

 private:
  std::byte* pages_;
  std::size_t size_;
  int protection_;
};

/// An executable copy, which stays for good.
const std::byte* load_code(std::span<const std::byte> code);

}  // namespace simmer::gate
