throng_layer(diagnostics PUBLIC throng_run)
