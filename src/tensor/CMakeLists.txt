throng_layer(tensor HEADERS ATen/core/Tensor.h PUBLIC throng_core PRIVATE torch throng_cuda)
