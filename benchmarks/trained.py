"""Trained models from Hugging Face, with samples to calibrate on and others to measure on.

The text is the prose of Python's help topics, and the photographs come with scikit-image.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps
from torch import nn

Sample = tuple[torch.Tensor, ...]
_PHOTOGRAPHS = (
    *("astronaut.png", "brick.png", "camera.png", "coffee.png", "hubble_deep_field.jpg"),
    *("ihc.png", "moon.png", "motorcycle_left.png", "chelsea.png", "coins.png", "rocket.jpg"),
    "retina.jpg",
)


@dataclass(frozen=True)
class Trained:
    module: nn.Module
    calibration: list[Sample]
    unseen: list[Sample]

    @torch.no_grad()
    def scores(self, run: Callable[..., torch.Tensor]) -> dict[str, float]:
        """The SQNR on the unseen samples and, for a language model, the perplexity over float's."""
        exact, got = (torch.cat([f(*each) for each in self.unseen]) for f in (self.module, run))
        scores = {"sqnr_db": float(20 * (exact.norm() / (got - exact).norm()).log10())}
        if exact.ndim == 3:
            following = torch.cat([ids for ids, *_ in self.unseen])[:, 1:]
            loss, best = (
                nn.functional.cross_entropy(x[:, :-1].mT, following) for x in (got, exact)
            )
            scores["perplexity"] = float((loss - best).exp())
        return scores


class _Output(nn.Module):
    def __init__(self, inner: nn.Module, pick: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.inner, self._pick = inner, pick

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._pick(self.inner(*inputs), *inputs)


def _sentences() -> list[str]:
    paragraphs = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    plain = (text for text in paragraphs if re.fullmatch(r"[A-Z][^|=*>]{40,}\.", text))
    found = list(dict.fromkeys(plain))
    return [found[at] for at in np.random.default_rng(0).permutation(len(found))]


def _encoder(name: str, kind: Any, pick: Callable[..., torch.Tensor]) -> Trained:
    tokens = transformers.AutoTokenizer.from_pretrained(name)(
        _sentences()[:64], padding="max_length", truncation=True, max_length=32, return_tensors="pt"
    )
    pairs = zip(tokens.input_ids.split(1), tokens.attention_mask.split(1), strict=True)
    samples: list[Sample] = [(ids.clone(), mask.clone()) for ids, mask in pairs]
    return Trained(_Output(kind.from_pretrained(name), pick).eval(), samples[:32], samples[32:])


def _vision(name: str, kind: Any, output: str) -> Trained:
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    samples: list[Sample] = []
    for file in _PHOTOGRAPHS:
        with (files("skimage") / "data" / file).open("rb") as stream:
            pixels = np.array(ImageOps.fit(Image.open(stream).convert("RGB"), (224, 224)))
        image = (torch.from_numpy(pixels) / 255 - mean) / spread
        samples.append((image.movedim(-1, 0)[None].contiguous(),))
    module = _Output(kind.from_pretrained(name), lambda result, _: result[output])
    return Trained(module.eval(), samples[:8], samples[8:])


def _language_model(name: str) -> Trained:
    tokens = transformers.AutoTokenizer.from_pretrained(name)("\n".join(_sentences()[:40]))
    samples: list[Sample] = [
        (torch.tensor([tokens.input_ids[at : at + 64]]),) for at in range(0, 768, 64)
    ]
    kind = transformers.AutoModelForCausalLM
    inner = kind.from_pretrained(name, dtype=torch.float32, use_cache=False)
    return Trained(_Output(inner, lambda result, _: result.logits).eval(), samples[:8], samples[8:])


def _mean_token(result: Any, _: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    weights = mask.unsqueeze(-1).float()
    mean: torch.Tensor = (result.last_hidden_state * weights).sum(1) / weights.sum(1)
    return mean


TRAINED: dict[str, Callable[[], Trained]] = {
    "ResNet-50": lambda: _vision(
        "microsoft/resnet-50", transformers.AutoModelForImageClassification, "logits"
    ),
    "DINOv2-small": lambda: _vision(
        "facebook/dinov2-small", transformers.AutoModel, "pooler_output"
    ),
    "MiniLM-L6": lambda: _encoder(
        "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, _mean_token
    ),
    "DistilBERT-SST2": lambda: _encoder(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        transformers.AutoModelForSequenceClassification,
        lambda result, *_: result.logits,
    ),
    "SmolLM2-135M": lambda: _language_model("HuggingFaceTB/SmolLM2-135M-Instruct"),
}
