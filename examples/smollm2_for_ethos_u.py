"""Export a language model once, and generate text with its prefill and decode files for Ethos-U85.

    pip install transformers ethos-u-vela
    python examples/smollm2_for_ethos_u.py [--model NAME] [--prompt TEXT] [--out FOLDER]

The blocks get 4-bit weights, and all activations 16 bits. The prose of Python's own help topics
calibrates the model. The text is generated on Arm's reference model, which takes some minutes.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from torch.export import Dim, ExportedProgram
from transformers.integrations.executorch import convert_and_export_with_cache

import tosagen

NPU = "ethos-u85-256"
MEMORY = ("--system-config=Ethos_U85_SYS_DRAM_Mid", "--memory-mode=Dedicated_Sram")
CACHE_LENGTH = 128


def export(model: transformers.PreTrainedModel, cache_length: int) -> ExportedProgram:
    """The model with a static cache, for any number of tokens that fits in it."""
    model.generation_config.update(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": cache_length},
    )
    tokens = Dim("tokens", max=cache_length)
    sizes = {"input_ids": {1: tokens}, "cache_position": {0: tokens}}
    ids, positions = torch.tensor([[0, 1]]), torch.arange(2)
    return convert_and_export_with_cache(model, ids, positions, sizes, strict=False)


def quantize(exported: ExportedProgram, passages: torch.Tensor) -> ExportedProgram:
    """Each row of `passages` fills the cache, so that calibration sees every position."""
    positions = torch.arange(passages.shape[1])
    return tosagen.quantize(
        exported,
        [{"input_ids": passage[None], "cache_position": positions} for passage in passages],
        NPU,
        activations=torch.int16,
        modules={"model.model.layers": {"weights": torch.int4}},
        dynamic=True,
    )


class Stage:
    """The file for one number of tokens, and Vela's estimate of the cycles that a call takes."""

    def __init__(self, quantized: ExportedProgram, tokens: int, folder: Path) -> None:
        self.program = tosagen.lower(quantized, NPU, shapes={"input_ids": (1, tokens)})
        folder.mkdir(parents=True, exist_ok=True)
        self.program.save(folder / "model.tosa")
        command = [sys.executable, "-m", "tosagen", "compile", str(folder / "model.tosa")]
        options = ["--spec", NPU, *MEMORY, "-o", str(folder), "--json"]
        self.cycles: int = json.loads(subprocess.check_output(command + options))["estimate"][
            "cycles"
        ]


def generate(prefill: Stage, decode: Stage, prompt: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield the logits of each next token, of which the likeliest is taken."""
    (logits,) = prefill.program.run(prompt[None], torch.arange(len(prompt)))
    decode.program.state = prefill.program.state
    for position in range(len(prompt), sys.maxsize):
        yield logits[0, -1]
        (logits,) = decode.program.run(logits[:, -1:].argmax(-1), torch.tensor([position]))


def prose() -> str:
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    plain = (" ".join(p.split()) for p in paragraphs if re.fullmatch(r"[A-Z][^|=*>]+\.", p))
    return "\n".join(dict.fromkeys(plain))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="A neural network is")
    parser.add_argument("--tokens", type=int, default=12, help="how many to generate")
    parser.add_argument("--passages", type=int, default=16, help="how many to calibrate on")
    parser.add_argument("--out", type=Path, default=Path("build/ethos-u-llm"))
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prompt = torch.tensor(tokenizer(options.prompt).input_ids)
    if not (len(prompt) and 0 < options.tokens <= CACHE_LENGTH - len(prompt)):
        parser.error(f"the prompt and the new tokens must fit a cache of {CACHE_LENGTH}")
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    text = torch.tensor(tokenizer(prose(), verbose=False).input_ids)
    passages = text.unfold(0, CACHE_LENGTH, CACHE_LENGTH)[: options.passages]

    quantized = quantize(export(model.eval(), CACHE_LENGTH), passages)
    prefill = Stage(quantized, len(prompt), options.out / "prefill")
    decode = Stage(quantized, 1, options.out / "decode")

    tokens, agreed = prompt.tolist(), 0
    for step, logits in zip(range(options.tokens), generate(prefill, decode, prompt), strict=False):
        expected = model(torch.tensor([tokens]), use_cache=False).logits[0, -1]
        # An SQNR would count an offset in all the logits, which changes no probability.
        divergence = expected.softmax(0) @ (expected.log_softmax(0) - logits.log_softmax(0))
        chosen, as_float = int(logits.argmax()), int(expected.argmax())
        tokens.append(chosen)
        agreed += chosen == as_float
        print(
            f"{tokenizer.decode(chosen)!r}: float says {tokenizer.decode(as_float)!r};"
            f" KL divergence {divergence:.2f}; {(decode if step else prefill).cycles:,} cycles",
            flush=True,
        )
    print(tokenizer.decode(tokens))
    print(f"The files agree with float on {agreed} of {options.tokens} tokens")


if __name__ == "__main__":
    main()
