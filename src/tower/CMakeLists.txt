throng_layer(tower HEADERS ATen/core/Tensor.h PUBLIC throng_formats throng_optim PRIVATE torch)
