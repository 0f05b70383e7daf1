#include "runtime/bridge/entries.h"

#include <torch/library.h>

#include <vector>

#include "runtime/forks.h"

namespace simmer::runtime {
namespace {

using EntryFunction = c10::IValue (*)(Values);

auto& declared() {
  static std::vector<std::pair<const char*, EntryFunction>> entries;
  return entries;
}

class BoxedEntry final : public c10::OperatorKernel {
 public:
  explicit BoxedEntry(EntryFunction function) : function_(function) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, c10::Stack* stack) {
    const ForkGuard guard;
    const std::size_t count = op.schema().arguments().size();
    c10::IValue result = function_(torch::jit::last(*stack, count));
    torch::jit::drop(*stack, count);
    if (!op.schema().returns().empty()) {
      stack->push_back(std::move(result));
    }
  }

 private:
  EntryFunction function_;
};

}  // namespace

Entry::Entry(const char* schema, EntryFunction function) noexcept {
  declared().emplace_back(schema, function);
}

void install_entries() {
  // Never destroyed, since a static destructor may still call an op.
  static auto* const library =
      new torch::Library(torch::Library::FRAGMENT, "_simmer", std::nullopt, __FILE__, __LINE__);
  for (const auto& [schema, function] : declared()) {
    library->def(schema,
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedEntry>(function)));
  }
  library->def(
      "python(int function, Any[] arguments, bool background, bool rehearse) "
      "-> (Tensor?[] tensors, bool truth, str error)");
}

c10::IValue row_of(std::initializer_list<std::pair<const char*, c10::IValue>> fields) {
  c10::impl::GenericDict row(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [name, value] : fields) {
    row.insert(name, value);
  }
  return row;
}

c10::impl::GenericList no_rows() {
  return c10::impl::GenericList(c10::DictType::create(c10::StringType::get(), c10::AnyType::get()));
}

}  // namespace simmer::runtime
