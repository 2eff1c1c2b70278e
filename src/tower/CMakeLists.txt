throng_layer(tower HEADERS ATen/core/Tensor.h nlohmann/json.hpp PUBLIC throng_formats throng_optim PRIVATE torch)
