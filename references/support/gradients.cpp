#include "references/support/gradients.h"

#include <torch/csrc/autograd/function.h>

#include <map>
#include <utility>

namespace simmer {

std::vector<at::Tensor> gradients_of(c10::ArrayRef<at::Tensor> outputs,
                                     c10::ArrayRef<at::Tensor> cotangents,
                                     c10::ArrayRef<at::Tensor> leaves) {
  using torch::autograd::Edge;
  using torch::autograd::Node;
  using torch::autograd::variable_list;

  // A node is younger than those that it feeds, so the youngest has all its gradients.
  const auto younger = [](const Node* a, const Node* b) {
    return a->sequence_nr() > b->sequence_nr();
  };
  std::map<Node*, variable_list, decltype(younger)> waiting;
  std::map<Node*, at::Tensor> of_leaves;
  const auto send = [&](const Edge& edge, const at::Tensor& gradient) {
    if (!gradient.defined() || !edge.is_valid()) {
      return;
    }
    Node* const node = edge.function.get();
    at::Tensor& sum =
        node->num_outputs() == 0
            ? of_leaves[node]
            : waiting.try_emplace(node, node->num_inputs()).first->second[edge.input_nr];
    const auto& wanted = node->input_metadata(edge.input_nr);
    const at::Tensor term =
        wanted.maybe_reduce(edge.input_nr, gradient, [](const std::string& text) { return text; })
            .to(c10::typeMetaToScalarType(wanted.dtype()));
    sum = sum.defined() ? sum.add(term) : term;
  };

  // They keep the leaves' nodes alive, which are known by their addresses.
  std::vector<Edge> ends;
  for (const at::Tensor& leaf : leaves) {
    ends.push_back(torch::autograd::impl::gradient_edge(leaf));
  }
  const c10::NoGradGuard no_graph;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined() && outputs[i].requires_grad()) {
      send(torch::autograd::impl::gradient_edge(outputs[i]), cotangents[i]);
    }
  }
  while (!waiting.empty()) {
    auto entry = waiting.extract(waiting.begin());
    Node& node = *entry.key();
    const variable_list gradients = node(std::move(entry.mapped()));
    node.release_variables();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      send(node.next_edge(i), gradients[i]);
    }
  }
  std::vector<at::Tensor> gradients;
  gradients.reserve(ends.size());
  for (const Edge& end : ends) {
    gradients.push_back(of_leaves[end.function.get()]);
  }
  return gradients;
}

}  // namespace simmer
