// Parsing these takes longer than compiling most of the sources that need them.

#pragma once

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <fmt/format.h>
#include <torch/library.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <random>
