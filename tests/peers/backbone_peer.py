"""What `throng bench backbone` times, in PyTorch at its best: channels-last, autocast and the fused optimiser.

Prints one JSON object. `step_bytes` is what the steps add to the peak resident set, beyond the weights, their gradients
and the momentum; under --mode compile that includes the compiler. OMP_NUM_THREADS sets the threads.
"""

import argparse
import ctypes
import json
import resource
import statistics
import time

import torch
import torch_networks

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def keep_freed_memory():
    """Makes glibc's malloc a caching allocator, which spares every step its page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(mmap_max, 0)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(options):
    network = torch_networks.build(options.arch, options.size).to(memory_format=torch.channels_last)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.SGD(trained, lr=0.001, momentum=0.9, weight_decay=5e-4, fused=True)
    forward = torch.compile(network) if options.mode == "compile" else network
    pixels = torch.randint(256, (options.batch, options.size, options.size, 3), dtype=torch.uint8)
    gradient = torch.randn(options.batch, 512) / options.batch
    before_steps = peak_bytes() + 2 * sum(parameter.nbytes for parameter in trained)
    seconds = []
    for _ in range(options.warmup + options.steps):
        start = time.perf_counter()
        with torch.autocast("cpu", PRECISIONS[options.precision], enabled=options.precision != "fp32"):
            embeddings = forward(torch_networks.normalised(options.arch, pixels))
        embeddings.float().backward(gradient)
        torch.nn.utils.clip_grad_norm_(trained, 5, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        seconds.append(time.perf_counter() - start)
    per_step = statistics.median(seconds[options.warmup :])
    return {
        "seconds_per_step": per_step,
        "images_per_s": options.batch / per_step,
        "peak_bytes": peak_bytes(),
        "step_bytes": peak_bytes() - before_steps,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["eager", "compile"], default="eager")
    parser.add_argument("--arch", default="iresnet18")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--precision", choices=list(PRECISIONS), default="bf16")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--allocator", choices=["caching", "plain"], default="caching", help="plain needs less memory")
    options = parser.parse_args()
    if options.allocator == "caching":
        keep_freed_memory()
    print(json.dumps(measure(options)))


if __name__ == "__main__":
    main()
