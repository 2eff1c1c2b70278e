throng_layer(optim PUBLIC throng_comm throng_device throng_kernels)
