throng_layer(backbone HEADERS ATen/core/Tensor.h nlohmann/json.hpp PUBLIC throng_formats throng_kernels throng_tensor PRIVATE torch)
