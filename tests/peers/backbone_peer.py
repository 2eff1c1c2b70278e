"""What `throng bench backbone` times, in PyTorch at its best: channels-last, autocast and the fused optimiser.

Prints one JSON object. `step_bytes` is what the steps add to the peak resident set, beyond the weights, their gradients
and the momentum; under --mode compile that includes the compiler. OMP_NUM_THREADS sets the threads.
"""

import argparse
import ctypes
import json
import resource
import statistics
import sys
import time

import torch
import torch_networks

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# Until malloc's heap has stopped growing, page faults make a step of PyTorch's up to twice as slow.
WARM_UP_STEPS = 4


def keep_freed_memory():
    """Makes glibc's malloc a caching allocator, which spares every step its page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, -1)
    libc.mallopt(mmap_max, 0)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")


def prepare(device: str) -> None:
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        keep_freed_memory()


def wait_for_device() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def peak_bytes():
    """Of the GPU's tensors if there are any, and else of the process."""
    if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() > 0:
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images).pooler_output


def build(arch, size):
    """A network of Throng's, or a public one under the name that throng-import takes; and its embedding's width."""
    library, _, name = arch.partition(":")
    if library == "timm":
        import timm

        sized = {"img_size": size} if name.startswith("vit") else {}
        network = timm.create_model(name, num_classes=0, **sized)
        return network, network.num_features
    if library == "hf":
        import transformers

        model = transformers.AutoModel.from_pretrained(name)
        return Pooled(model).train(), model.config.hidden_size
    return torch_networks.build(arch, size), 512


def measurements(options):
    """Each next() times --steps more steps."""
    network, dimensions = build(options.arch, options.size)
    network = network.to(options.device, memory_format=torch.channels_last)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.SGD(trained, lr=0.001, momentum=0.9, weight_decay=5e-4, fused=True)
    forward = torch.compile(network) if options.mode == "compile" else network
    pixels = torch.randint(256, (options.batch, options.size, options.size, 3), dtype=torch.uint8).to(options.device)
    gradient = torch.randn(options.batch, dimensions, device=options.device) / options.batch
    before_steps = peak_bytes() + 2 * sum(parameter.nbytes for parameter in trained)

    def timed_step():
        start = time.perf_counter()
        with torch.autocast(options.device, PRECISIONS[options.precision], enabled=options.precision != "fp32"):
            embeddings = forward(torch_networks.normalised(options.arch, pixels))
        embeddings.float().backward(gradient)
        torch.nn.utils.clip_grad_norm_(trained, 5, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        wait_for_device()
        return time.perf_counter() - start

    for _ in range(options.warmup):
        timed_step()
    while True:
        per_step = statistics.median(timed_step() for _ in range(options.steps))
        yield {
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
    parser.add_argument("--warmup", type=int, default=WARM_UP_STEPS)
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--allocator", choices=["caching", "plain"], default="caching", help="plain needs less memory")
    parser.add_argument("--stand-by", action="store_true", help="then time the steps again for each line of input")
    add_device_option(parser)
    options = parser.parse_args()
    if options.allocator == "caching" or options.device == "cuda":
        prepare(options.device)
    results = measurements(options)
    print(json.dumps(next(results)), flush=True)
    for _ in sys.stdin if options.stand_by else []:
        print(json.dumps(next(results)), flush=True)


if __name__ == "__main__":
    main()
