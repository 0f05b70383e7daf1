// A function's first instructions give way to a jump. It leads to a thunk that calls the handler,
// runs those instructions, and jumps back. All addresses are absolute, because torch's libraries
// leave no free page within a short jump of the driver.

#include "runtime/gate/detour.h"

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <vector>

#include "runtime/gate/pages.h"

namespace simmer::gate {
namespace {

#ifdef __x86_64__
constexpr bool kKnowsThisProcessor = true;
#else
constexpr bool kKnowsThisProcessor = false;
#endif

constexpr std::size_t kEntryBytes = 12;
constexpr std::size_t kFunctionAlignment = 16;

/// Machine code that runs at any address.
class Code {
 public:
  Code& bytes(std::initializer_list<std::uint8_t> values) {
    return copy(values.begin(), values.size());
  }

  Code& copy(const void* from, std::size_t size) {
    const auto* const first = static_cast<const std::byte*>(from);
    all.insert(all.end(), first, first + size);
    return *this;
  }

  Code& address(const void* pointer) { return copy(static_cast<const void*>(&pointer), 8); }
  Code& jump(const void* target) { return bytes({0xff, 0x25, 0, 0, 0, 0}).address(target); }

  std::vector<std::byte> all;
};

unsigned byte_at(const std::byte* code, std::size_t index) {
  return std::to_integer<unsigned>(code[index]);
}

/// What an instruction of that length names by the distance at `index`.
template <typename Distance>
const std::byte* target_of(const std::byte* code, std::size_t index, std::size_t length) {
  Distance distance = 0;
  std::memcpy(&distance, code + index, sizeof(distance));
  return code + length + distance;
}

/// The length of an instruction that does the same wherever it stands, if it is of a kind that
/// compilers begin a function with. Else 0.
std::size_t plain_length(const std::byte* code) {
  if (std::memcmp(code, "\xf3\x0f\x1e\xfa", 4) == 0) {
    return 4;  // endbr64
  }
  const std::size_t prefix = (byte_at(code, 0) & 0xf0) == 0x40 ? 1 : 0;
  const unsigned opcode = byte_at(code, prefix);
  const unsigned operands = byte_at(code, prefix + 1);
  if ((opcode & 0xf0) == 0x50) {
    return prefix + 1;  // push, pop
  }
  if ((opcode & 0xf8) == 0xb8 && prefix == 0) {
    return 5;  // mov, of a constant
  }
  if ((opcode == 0x89 || opcode == 0x31) && operands >= 0xc0) {
    return prefix + 2;  // mov and xor, between registers
  }
  if (opcode == 0x89 && (operands & 0xc7) == 0x45) {
    return prefix + 3;  // mov, into the frame
  }
  if ((opcode == 0x83 || opcode == 0x81) && operands >= 0xc0) {
    return prefix + (opcode == 0x83 ? 3 : 6);  // sub and its kin, of a constant
  }
  return 0;
}

/// Adds what does the same as the instruction, and returns its length; 0 for an unknown one.
/// The function is as it was from `intact` on.
std::size_t move_instruction(const std::byte* code, const std::byte* intact, Code& moved) {
  const unsigned first = byte_at(code, 0);
  const unsigned second = byte_at(code, 1);
  // Each of the driver's functions compares a global variable with a constant early on.
  if (first == 0x81 && second == 0x3d) {
    moved.bytes({0x49, 0xbb}).address(target_of<std::int32_t>(code, 2, 10));  // mov r11, variable
    moved.bytes({0x41, 0x81, 0x3b}).copy(code + 6, 4);                        // cmp [r11], constant
    return 10;
  }
  if (first == 0x74 || (first == 0x0f && second == 0x84)) {  // je
    const std::size_t length = first == 0x74 ? 2 : 6;
    const std::byte* const target = first == 0x74 ? target_of<std::int8_t>(code, 1, length)
                                                  : target_of<std::int32_t>(code, 2, length);
    moved.bytes({0x75, 14}).jump(target);  // jne, past that jump
    return target >= intact || target < intact - kEntryBytes ? length : 0;
  }
  const std::size_t length = plain_length(code);
  moved.copy(code, length);
  return length;
}

/// Keeps the registers in which the driver's functions take arguments, and returns from the
/// function unless the handler gives 0.
void add_handler_call(Handler handler, Code& thunk) {
  thunk.bytes({0x57, 0x56, 0x52, 0x51, 0x41, 0x50, 0x41, 0x51});  // push rdi, rsi, rdx, rcx, r8, r9
  thunk.bytes({0x48, 0x83, 0xec, 0x28});                          // sub rsp, 40
  thunk.bytes({0x0f, 0x11, 0x04, 0x24});                          // movups [rsp], xmm0
  thunk.bytes({0x0f, 0x11, 0x4c, 0x24, 0x10});                    // movups [rsp + 16], xmm1
  thunk.bytes({0x48, 0xb8}).address(reinterpret_cast<const void*>(handler));  // mov rax, handler
  thunk.bytes({0xff, 0xd0});                                                  // call rax
  thunk.bytes({0x0f, 0x10, 0x04, 0x24});                                      // movups xmm0, [rsp]
  thunk.bytes({0x0f, 0x10, 0x4c, 0x24, 0x10});                    // movups xmm1, [rsp + 16]
  thunk.bytes({0x48, 0x83, 0xc4, 0x28});                          // add rsp, 40
  thunk.bytes({0x41, 0x59, 0x41, 0x58, 0x59, 0x5a, 0x5e, 0x5f});  // pop r9, r8, rcx, rdx, rsi, rdi
  thunk.bytes({0x85, 0xc0, 0x74, 0x01, 0xc3});                    // unless eax is 0: ret
}

void add_beginning(const std::byte* function, const std::string& name, Code& thunk) {
  // One that ends sooner is followed by padding.
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(function) % kFunctionAlignment == 0;
  const std::byte* code = function;
  while (code < function + kEntryBytes) {
    if (byte_at(code, 0) == 0xc3 && is_aligned) {
      thunk.bytes({0xc3});  // ret
      return;
    }
    const std::size_t length = move_instruction(code, function + kEntryBytes, thunk);
    if (length == 0) {
      throw std::runtime_error(name + " begins with an instruction that Simmer cannot move");
    }
    code += length;
  }
  thunk.jump(code);
}

}  // namespace

void detour(const std::map<std::byte*, std::string>& functions, Handler handler) {
  if (!kKnowsThisProcessor) {
    throw std::runtime_error("Simmer can watch the driver only on x86-64");
  }
  Code thunks;
  std::vector<std::pair<std::byte*, std::size_t>> offsets;
  for (const auto& [function, name] : functions) {
    offsets.emplace_back(function, thunks.all.size());
    add_handler_call(handler, thunks);
    add_beginning(function, name, thunks);
  }
  const Writable writable(functions.begin()->first, functions.rbegin()->first + kEntryBytes);
  const std::byte* const loaded = load_code(thunks.all);
  for (const auto& [function, offset] : offsets) {
    Code entry;
    entry.bytes({0x48, 0xb8}).address(loaded + offset).bytes({0xff, 0xe0});  // jmp, through rax
    std::memcpy(function, entry.all.data(), kEntryBytes);
  }
}

}  // namespace simmer::gate
