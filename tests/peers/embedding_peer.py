"""What `throng embed` does, in ONNX Runtime on one thread. Its images are decoded and normalised beforehand."""

import argparse

import numpy as np
import onnxruntime
from head_peer import print_timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for name in "batch", "size", "steps":
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--precision", help="passed over: the file is fp32")
    options = parser.parse_args()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(options.model, settings, providers=["CPUExecutionProvider"])
    images = np.random.default_rng(1).uniform(-1, 1, (options.batch, 3, options.size, options.size))
    inputs = {session.get_inputs()[0].name: images.astype(np.float32)}
    print_timing(lambda: session.run(None, inputs), options.steps)


if __name__ == "__main__":
    main()
