#include "references/backpropagate.h"

#include <torch/csrc/autograd/function.h>

#include <map>
#include <utility>

namespace simmer {

at::Tensor backpropagate(const at::Tensor& output, const at::Tensor& cotangent) {
  using torch::autograd::Edge;
  using torch::autograd::Node;
  using torch::autograd::variable_list;

  // A node is younger than those that it feeds, so the youngest has all its gradients.
  const auto younger = [](const Node* a, const Node* b) {
    return a->sequence_nr() > b->sequence_nr();
  };
  std::map<Node*, variable_list, decltype(younger)> waiting;
  at::Tensor of_leaf;
  const auto send = [&](const Edge& edge, const at::Tensor& gradient) {
    Node* const node = edge.function.get();
    at::Tensor& sum =
        node->num_outputs() == 0
            ? of_leaf
            : waiting.try_emplace(node, node->num_inputs()).first->second[edge.input_nr];
    const auto& wanted = node->input_metadata(edge.input_nr);
    const at::Tensor term = gradient.to(c10::typeMetaToScalarType(wanted.dtype()));
    sum = sum.defined() ? sum.add(term) : term;
  };

  const c10::NoGradGuard no_graph;
  send(torch::autograd::impl::gradient_edge(output), cotangent);
  while (!waiting.empty()) {
    auto entry = waiting.extract(waiting.begin());
    Node& node = *entry.key();
    const variable_list gradients = node(std::move(entry.mapped()));
    node.release_variables();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i].defined() && node.next_edge(i).is_valid()) {
        send(node.next_edge(i), gradients[i]);
      }
    }
  }
  return of_leaf;
}

}  // namespace simmer
