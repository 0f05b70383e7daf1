// The ops of <simmer/catalogue.h> as torch.ops.cpp_ops, which cpp_suite.py compares with Python's.

#include <simmer/catalogue.h>
#include <torch/library.h>

TORCH_LIBRARY(cpp_ops, library) {
  library.def("layer_norm", simmer::layer_norm);
  library.def("group_norm", simmer::group_norm);
  library.def("layer_norm_gated", simmer::layer_norm_gated);
  library.def("rms_norm_gated", simmer::rms_norm_gated);
  library.def("dyt", simmer::dyt);
  library.def("poly_norm", simmer::poly_norm);
  library.def("l2_norm", simmer::l2_norm);
  library.def("softmax", simmer::softmax);
  library.def("sparsemax", simmer::sparsemax);
  library.def("gelu", simmer::gelu);
  library.def("sigmoid", simmer::sigmoid);
  library.def("swish", simmer::swish);
  library.def("log_sigmoid", simmer::log_sigmoid);
  library.def("sqrelu", simmer::sqrelu);
}
