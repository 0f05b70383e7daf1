// An extension as users build them. With -DDRIVER it calls libcuda itself, and else a static
// cudart.

#include <cuda.h>
#include <cuda_runtime.h>

__global__ void add_one(float* data) { data[threadIdx.x] += 1; }

extern "C" int launch(float* data, cudaStream_t stream) {
  void* arguments[] = {&data};
#ifdef DRIVER
  CUfunction function = nullptr;
  cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(add_one));
  return cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, arguments, nullptr);
#else
  return cudaLaunchKernel(add_one, 1, 32, arguments, 0, stream);
#endif
}
