"""What the three libraries' sources share."""

import argparse
from pathlib import Path

DOWNLOAD_CURE = (
    "Check the name, any --arg and the network. Without a network, give a local folder, --weights F or "
    "--random-weights."
)


def wants_own_weights(options: argparse.Namespace) -> bool:
    return not (options.weights or options.random_weights)


def short_name(name: str) -> str:
    return Path(name).resolve().name if Path(name).exists() else name.rpartition("/")[2]
