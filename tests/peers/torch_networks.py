"""Throng's networks in plain PyTorch, with the state dicts of the classes that they stand for."""

import math

import torch
from torch import nn

STAGES = (64, 128, 256, 512)
IR_DEPTHS = {
    "": (2, 2, 2, 2),
    "18": (2, 2, 2, 2),
    "34": (3, 4, 6, 3),
    "50": (3, 4, 14, 3),
    "100": (3, 13, 30, 3),
    "101": (3, 13, 30, 3),
    "200": (6, 26, 60, 6),
}
VIT_SIZES = {"vit": (256, 12), "vit_t": (256, 12), "vit_s": (512, 12), "vit_b": (512, 24), "vit_l": (768, 24)}


def conv(inputs, outputs, kernel, stride=1, groups=1, padding=None):
    padding = kernel // 2 if padding is None else padding
    return nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)


def unit(inputs, outputs, *window, activated=True):
    layers = nn.Sequential(conv(inputs, outputs, *window), nn.BatchNorm2d(outputs))
    return layers.append(nn.PReLU(outputs)) if activated else layers


def halved(size, times):
    return tuple(-(-side // 2**times) for side in size)


def in_fp32(layers, x):
    with torch.autocast(x.device.type, enabled=False):
        return layers(x.to(next(layers.parameters()).dtype))


def stages(block, widths, depths):
    """A list of blocks for each stage, of which the first has stride 2."""
    return [
        [block(inputs, width, 2), *(block(width, width, 1) for _ in range(depth - 1))]
        for inputs, width, depth in zip((widths[0], *widths[:-1]), widths, depths, strict=True)
    ]


class IResNetBlock(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1, self.bn2, self.prelu = unit(inputs, width, 3)
        self.conv2, self.bn3 = unit(width, width, 3, stride, activated=False)
        self.downsample = unit(inputs, width, 1, stride, activated=False) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


class IResNet(nn.Module):
    def __init__(self, size, embedding, widths, depths):
        super().__init__()
        self.conv1, self.bn1, self.prelu = unit(3, widths[0], 3)
        for number, blocks in enumerate(stages(IResNetBlock, widths, depths), 1):
            self.add_module(f"layer{number}", nn.Sequential(*blocks))
        self.bn2 = nn.BatchNorm2d(widths[-1])
        self.fc = nn.Linear(widths[-1] * math.prod(halved(size, len(widths))), embedding)
        self.features = nn.BatchNorm1d(embedding)
        self.features.weight.requires_grad = False
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.1)

    def forward(self, x):
        for layer in list(self.children())[:-2]:
            x = layer(x)
        return in_fp32(self.features, in_fp32(self.fc, x.flatten(1)))


class AdaFaceBlock(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        same = inputs == width
        self.shortcut_layer = nn.MaxPool2d(1, stride) if same else unit(inputs, width, 1, stride, activated=False)
        self.res_layer = nn.Sequential(
            nn.BatchNorm2d(inputs), *unit(inputs, width, 3), *unit(width, width, 3, stride, activated=False)
        )

    def forward(self, x):
        return self.res_layer(x) + self.shortcut_layer(x)


class AdaFaceIr(nn.Module):
    """Takes BGR."""

    def __init__(self, size, embedding, widths, depths):
        super().__init__()
        self.input_layer = unit(3, widths[0], 3)
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(widths[-1]),
            nn.Dropout(0.4),
            nn.Flatten(),
            nn.Linear(widths[-1] * math.prod(halved(size, len(widths))), embedding),
            nn.BatchNorm1d(embedding, affine=False),
        )
        self.body = nn.Sequential(*(block for blocks in stages(AdaFaceBlock, widths, depths) for block in blocks))

    def forward(self, x):
        return self.output_layer(self.body(self.input_layer(x)))


class Layers(nn.Module):
    """MobileFaceNet keeps every sequence of modules under the name `layers`."""

    def __init__(self, *layers, residual=False):
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.residual = residual

    def forward(self, x):
        return self.layers(x) + x if self.residual else self.layers(x)


def bottleneck(inputs, inner, outputs, stride):
    units = unit(inputs, inner, 1), unit(inner, inner, 3, stride, inner), unit(inner, outputs, 1, activated=False)
    return Layers(*(Layers(*each) for each in units), residual=stride == 1)


class MobileFaceNet(nn.Module):
    def __init__(self, size, embedding):
        super().__init__()
        self.layers = nn.Sequential(Layers(*unit(3, 128, 3, 2)), Layers(*unit(128, 128, 3, 1, 64)))
        for inputs, opening, width, depth in (128, 128, 128, 4), (128, 256, 256, 6), (256, 512, 256, 2):
            self.layers.append(bottleneck(inputs, opening, width, 2))
            self.layers.append(Layers(*(bottleneck(width, width, width, 1) for _ in range(depth))))
        self.conv_sep = Layers(*unit(256, 512, 1))
        self.features = Layers(
            Layers(*unit(512, 512, halved(size, 4), 1, 512, 0, activated=False)),
            nn.Flatten(),
            nn.Linear(512, embedding, bias=False),
            nn.BatchNorm1d(embedding),
        )

    def forward(self, x):
        return in_fp32(self.features, in_fp32(self.conv_sep, self.layers(x)))


class VitBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width, bias=False), "proj": nn.Linear(width, width)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})

    def forward(self, x):
        heads = self.attn.qkv(self.norm1(x)).unflatten(2, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.attn.proj(nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
        return x + self.mlp.fc2(nn.functional.relu6(self.mlp.fc1(self.norm2(x))))


class Vit(nn.Module):
    """Drops no path and masks no token."""

    def __init__(self, size, embedding, width, depth):
        super().__init__()
        tokens = math.prod(side // 9 for side in size)
        self.pos_embed = nn.Parameter(0.02 * torch.randn(1, tokens, width))
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, 9, 9)})
        self.blocks = nn.Sequential(*(VitBlock(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.feature = nn.Sequential(
            nn.Linear(tokens * width, width, bias=False),
            nn.BatchNorm1d(width, eps=2e-5),
            nn.Linear(width, embedding, bias=False),
            nn.BatchNorm1d(embedding, eps=2e-5),
        )

    def forward(self, x):
        x = self.patch_embed.proj(x).flatten(2).transpose(1, 2) + self.pos_embed
        return in_fp32(self.feature, self.norm(self.blocks(x)).flatten(1))


def build(arch, size=112, embedding=512, widths=None, depths=None):
    """The network that a deck's `backbone.arch` names, for a side or a (height, width). It takes `normalised`."""
    size = (size, size) if isinstance(size, int) else size
    for prefix, family in ("iresnet", IResNet), ("adaface_ir", AdaFaceIr):
        if arch.startswith(prefix):
            return family(size, embedding, widths or STAGES, depths or IR_DEPTHS[arch.removeprefix(prefix)])
    if arch in VIT_SIZES:
        width, depth = VIT_SIZES[arch]
        return Vit(size, embedding, widths[0] if widths else width, depths[0] if depths else depth)
    if arch == "mobilefacenet":
        return MobileFaceNet(size, embedding)
    if widths:
        raise ValueError("torchvision's ResNets have fixed widths")
    from torchvision.models import resnet  # which the GPU check's node need not have

    if arch in ("resnet", "resnet18"):
        return resnet.ResNet(resnet.BasicBlock, depths or [2, 2, 2, 2], embedding)
    if arch in ("resnet_bottleneck", "resnet50"):
        return resnet.ResNet(resnet.Bottleneck, depths or [3, 4, 6, 3], embedding)
    raise ValueError(f"{arch} is not a network")


def normalised(arch, pixels):
    """The network's input for uint8 RGB `pixels` of the shape (images, height, width, 3)."""
    x = pixels.float() / 255
    if arch.startswith("resnet"):
        x = (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    else:
        x = 2 * (x.flip(3) if arch.startswith("adaface") else x) - 1
    return x.permute(0, 3, 1, 2)
