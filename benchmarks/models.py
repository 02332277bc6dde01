"""The benchmark's models: seeded, with random weights, so that nothing is downloaded.

Each function gives a module in eval mode and its example inputs. The four transformers need the
`transformers` package.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]


class _Residual(nn.Module):
    def __init__(
        self, body: nn.Module, skip: nn.Module | None = None, act: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.body, self.skip, self.act = body, skip or nn.Identity(), act or nn.Identity()

    def forward(self, x: torch.Tensor) -> Any:
        return self.act(self.body(x) + self.skip(x))


class _First(nn.Module):
    """Call `inner` with one input and keep only its first output."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: torch.Tensor) -> Any:
        return self.inner(x)[0]


class _Embedded(_First):
    """Call a language model with its tokens already looked up."""

    def forward(self, x: torch.Tensor) -> Any:
        return self.inner(inputs_embeds=x)[0]


def _conv_bn(
    inputs: int,
    outputs: int,
    kernel: int | tuple[int, int],
    stride: int = 1,
    groups: int = 1,
    act: type[nn.Module] | None = nn.ReLU,
    padding: int | tuple[int, int] = 0,
) -> nn.Module:
    if isinstance(kernel, int):
        padding = kernel // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *([act()] if act else []))


def _classifier(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


@torch.no_grad()
def _finish(module: nn.Module, x: torch.Tensor) -> Example:
    """Give each batch norm statistics that are measured on noise, then jittered.

    Purely random statistics make a deep network's output independent of its input.
    """
    norms = [m for m in module.modules() if isinstance(m, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.weight.uniform_(0.5, 1.0)
        norm.bias.normal_(0.3, 0.2)
    if norms:
        module.train()(torch.randn(2, *x.shape[1:]))
    for norm in norms:
        mean, variance = norm.running_mean, norm.running_var
        assert mean is not None and variance is not None
        mean += 0.05 * variance.sqrt() * torch.randn_like(mean)
        variance *= torch.empty_like(variance).uniform_(0.9, 1.1)
    return module.eval(), (x,)


def resnet18() -> Example:
    torch.manual_seed(0)
    layers, channels = [_conv_bn(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = width // channels
        body = nn.Sequential(
            _conv_bn(channels, width, 3, stride), _conv_bn(width, width, 3, act=None)
        )
        skip = _conv_bn(channels, width, 1, stride, act=None) if stride != 1 else None
        layers.append(_Residual(body, skip, nn.ReLU()))
        channels = width
    return _finish(nn.Sequential(*layers, *_classifier(512, 1000)), torch.randn(1, 3, 224, 224))


def mobilenet_v2() -> Example:
    torch.manual_seed(0)
    layers, channels = [_conv_bn(3, 32, 3, 2, act=nn.ReLU6)], 32
    stages = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    for expansion, width, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = channels * expansion
            body = nn.Sequential(
                *([_conv_bn(channels, wide, 1, act=nn.ReLU6)] if expansion != 1 else []),
                _conv_bn(wide, wide, 3, stride, groups=wide, act=nn.ReLU6),
                _conv_bn(wide, width, 1, act=None),
            )
            layers.append(_Residual(body) if stride == 1 and channels == width else body)
            channels = width
    layers.append(_conv_bn(channels, 1280, 1, act=nn.ReLU6))
    return _finish(nn.Sequential(*layers, *_classifier(1280, 1000)), torch.randn(1, 3, 224, 224))


def ds_cnn() -> Example:
    """A keyword spotter of the MLPerf Tiny size: 49x10 MFCCs, 64 channels, 12 classes."""
    torch.manual_seed(0)
    layers = [_conv_bn(1, 64, (10, 4), 2, padding=(5, 1))]
    for _ in range(4):
        layers += [_conv_bn(64, 64, 3, groups=64), _conv_bn(64, 64, 1)]
    return _finish(nn.Sequential(*layers, *_classifier(64, 12)), torch.randn(1, 1, 49, 10))


def lstm(steps: int = 16) -> Example:
    """One stock LSTM layer, 40 to 128 features. Gives the output sequence."""
    torch.manual_seed(0)
    return _finish(_First(nn.LSTM(40, 128, batch_first=True)), torch.randn(1, steps, 40))


def vit_tiny() -> Example:
    from transformers import ViTConfig, ViTForImageClassification

    torch.manual_seed(0)
    config = ViTConfig(
        hidden_size=192,
        num_hidden_layers=12,
        num_attention_heads=3,
        intermediate_size=768,
        id2label=dict.fromkeys(range(1000), ""),
    )
    return _finish(_First(ViTForImageClassification(config)), torch.randn(1, 3, 224, 224))


def bert_mini() -> Example:
    """128 token ids, no attention mask. Gives the last hidden state."""
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    config = BertConfig(
        hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    module = _First(BertModel(config, add_pooling_layer=False))
    return _finish(module, torch.randint(config.vocab_size, (1, 128)))


def llama_tiny() -> Example:
    """64 token ids, grouped-query attention, no cache. Gives logits."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=256,
        use_cache=False,
    )
    return _finish(_First(LlamaForCausalLM(config)), torch.randint(config.vocab_size, (1, 64)))


def whisper_tiny_encoder() -> Example:
    """The full window of 30 s: 80 mel bins by 3000 frames."""
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    torch.manual_seed(0)
    config = WhisperConfig(
        d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536
    )
    return _finish(_First(WhisperEncoder(config)), torch.randn(1, 80, 3000))


def stack(blocks: int, width: int) -> Example:
    """Blocks of linear, layer norm and GELU, each with weights of its own."""
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for _ in range(blocks):
        norm = nn.LayerNorm(width)
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.normal_(norm.bias, 0, 0.1)
        layers += [nn.Linear(width, width), norm, nn.GELU()]
    return _finish(nn.Sequential(*layers), torch.randn(1, 8, width))


@torch.no_grad()
def without_lookup(example: Example) -> Example:
    """Take a language model's embedding out of it, for an NPU that has no GATHER."""
    module, (x,) = example
    if x.is_floating_point():
        return example
    return _Embedded(module.inner).eval(), (module.inner.get_input_embeddings()(x),)


def calibration_samples(inputs: tuple[torch.Tensor, ...]) -> list[tuple[torch.Tensor, ...]]:
    """Give 16 samples: the example, and 15 with its values in other orders."""
    generator = torch.Generator().manual_seed(0)

    def shuffled(x: torch.Tensor) -> torch.Tensor:
        return x.flatten()[torch.randperm(x.numel(), generator=generator)].view_as(x)

    return [inputs, *(tuple(map(shuffled, inputs)) for _ in range(15))]


MODELS: dict[str, Callable[[], Example]] = {
    build.__name__: build
    for build in (
        resnet18,
        mobilenet_v2,
        vit_tiny,
        bert_mini,
        llama_tiny,
        whisper_tiny_encoder,
        ds_cnn,
        lstm,
    )
}
