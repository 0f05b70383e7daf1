// An anchor is a kernel of a single op, such as a norm, that can take in the elementwise ops before
// and after it. Its own arithmetic stays as it is, so the chain has the bits of its ops as served.

#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "references/core/implementation.h"

namespace simmer::chain {

/// The tensors through which an anchor meets the other ops. They are dense and of one layout.
struct Ports {
  static constexpr int kNone = -1;

  bool operator==(const Ports&) const = default;

  int input = kNone;   // among the op's inputs
  int result = kNone;  // among those of Op::exercise()
  at::ScalarType result_dtype = at::ScalarType::Undefined;
};

struct Anchor {
  /// The inverse of text(), for a chain's case. That ends with the anchor's own inputs and
  /// destinations. Throws std::invalid_argument.
  static Anchor parse(std::string_view text, const Case& chain);
  /// One word, such as "layer_norm/rows/threads=64/dims=1/0/0:f32": the op, its implementation,
  /// configuration and attributes, and the ports.
  std::string text() const;

  /// That of the ports.
  const TensorSpec& layout() const { return c.inputs[std::max(ports.input, 0)]; }

  Case c;
  const Implementation* implementation = nullptr;
  Configuration configuration;
  Ports ports;

  // Only a plan's own anchor knows these.

  /// Whether an element of the input is read again, or by another thread than writes the result's.
  bool rereads = true;
  /// Anchors of one kind run the same code down the same path, so one chain's kernel serves all.
  std::int64_t kind = 0;
};

/// The launches of one call, which have been kept back.
class Launches {
 public:
  virtual ~Launches() = default;

  /// Makes them as they are, on the current stream.
  virtual void make() const = 0;
};

/// Takes the calls of anchors, in order to join them with other ops.
class Host {
 public:
  struct Kept {
    Outputs outputs;
    std::shared_ptr<const Launches> launches;
    /// It must last until they are made or held, or another thread could get it and launch first.
    std::vector<c10::DataPtr> scratch;
  };
  /// Does all that the plan does, but for its launches.
  using Keep = c10::function_ref<Kept(Memory&)>;

  virtual ~Host() = default;

  /// Must be quick.
  virtual bool wants(const Anchor& anchor) const = 0;
  /// `call` has all the tensors that the launches use and that do not come from the memory.
  virtual Outputs serve(const std::shared_ptr<const Anchor>& anchor, const Call& call,
                        Memory& memory, Keep keep) = 0;
};

}  // namespace simmer::chain
