// The kernels' own source, for the host's compiler.
#include "ggml/cuda/kernels.cu"
