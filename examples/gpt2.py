"""Continue a text with DistilGPT2, using weights from the Hugging Face hub (353 MB)."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor, nn
from fusile.nn.functional import gelu

WEIGHTS, POSITIONS = "distilbert/distilgpt2", 1024

Cache = tuple[Tensor, Tensor]  # one layer's keys and values, each (heads, positions, features)


class Block(nn.Module):
    """The members' names, here and below, are the checkpoint's."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor, positions: Tensor, cache: Cache | None) -> Tensor:
        mixed = self.attn["c_attn"](self.ln_1(x)).reshape(len(x), 3, self.heads, -1)
        queries, keys, values = fs.moveaxis(mixed, 0, 2)
        if cache is not None:
            cache[0][:, positions], cache[1][:, positions] = keys, values
            keys, values = cache
        scores = queries @ keys.mT / keys.shape[2] ** 0.5
        seen = fs.arange(keys.shape[1]) <= positions[:, None]
        attended = fs.softmax(fs.where(seen, scores, -fs.inf), -1) @ values
        x = x + self.attn["c_proj"](attended.swapaxes(0, 1).reshape(x.shape))
        return x + self.mlp["c_proj"](gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    """From Radford et al. (2019), with DistilGPT2's sizes by default."""

    def __init__(
        self, vocabulary: int = 50257, width: int = 768, heads: int = 12, layers: int = 6
    ) -> None:
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(POSITIONS, width)
        self.h = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, start: int = 0, caches: list[Cache] | None = None) -> Tensor:
        """Logits for what follows each token. `caches` hold the first `start`, and gain these."""
        positions = start + fs.arange(len(tokens))
        x = self.wte(tokens) + self.wpe(positions)
        for k, block in enumerate(self.h):
            x = block(x, positions, caches[k] if caches else None)
        return self.ln_f(x) @ self.wte.weight.T

    def empty_caches(self, length: int) -> list[Cache]:
        shape = (self.h[0].heads, length, self.wte.embedding_dim // self.h[0].heads)
        return [(fs.zeros(shape), fs.zeros(shape)) for _ in self.h]


def pretrained() -> GPT2:
    from huggingface_hub import hf_hub_download

    saved, model = fs.load(hf_hub_download(WEIGHTS, "model.safetensors")), GPT2()
    state = {key: saved[f"transformer.{key}"] for key in model.state_dict()}
    # The checkpoint's linear layers are stored as (inputs, outputs).
    model.load_state_dict({key: x.T if ".c_" in key else x for key, x in state.items()})
    return model.eval()


def generate(
    model: GPT2, prompt: list[int], count: int, top_k: int = 40
) -> Iterator[tuple[int, float]]:
    """`count` more tokens, drawn from the `top_k` likeliest, each with its probability."""
    caches = model.empty_caches(len(prompt) + count)

    @fs.jit  # No shape depends on the position, so one trace serves them all.
    @fs.no_grad()
    def step(token: Tensor, position: int) -> tuple[Tensor, Tensor]:
        logits = model(token, position, caches)[0]
        best, candidates = fs.topk(logits, top_k)
        choice = candidates[fs.random.categorical(best)]
        return choice[None], fs.softmax(logits, 0)[choice]

    for position in range(len(prompt) + count - 1):
        if position < len(prompt):
            token = fs.asarray([prompt[position]])
        token, chance = step(token, position)
        if position >= len(prompt) - 1:
            yield token.item(), chance.item()


def draw(pieces: list[tuple[str, float | None]], path: Path, columns: int = 72) -> None:
    """The text, with each generated piece shaded by its probability."""
    shades, placed, row, column = colormaps["YlGn"], [], 0, 0
    for text, chance in pieces:
        text = text.replace("\n", "¶")
        if column + len(text) > columns + (0 if text.startswith(" ") else 6):
            row, column = row + 1, 0
        placed.append((row, column, text, chance))
        column += len(text)
    figure = Figure(figsize=(9, 1.4 + 0.35 * (row + 1)), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, columns + 6), ylim=(row + 0.5, -0.5), title="DistilGPT2 continues a prompt")
    axes.axis("off")
    for row, column, text, chance in placed:
        if chance is not None:
            axes.barh(row, len(text), left=column, color=shades(chance), edgecolor="white")
        colour = "white" if (chance or 0) > 0.65 else "black"
        style = {"family": "monospace", "size": 13, "color": colour, "parse_math": False}
        axes.text(column, row, text, va="center", **style)
    scale = ScalarMappable(cmap=shades)
    figure.colorbar(scale, ax=axes, location="bottom", aspect=60, label="probability of the token")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn mathematics is")
    parser.add_argument("--tokens", type=int, default=80, help="how many to add")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("output/gpt2.png"))
    options = parser.parse_args()

    print(f"Loading {WEIGHTS}", flush=True)
    tokenizer = Tokenizer.from_pretrained(WEIGHTS)
    if hasattr(tokenizer, "compile"):  # needed from version 1.0
        tokenizer = tokenizer.compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not 0 < len(prompt) < len(prompt) + options.tokens <= POSITIONS:
        parser.error(f"give a prompt and some tokens to add, {POSITIONS} in all at most")
    model = pretrained()
    fs.manual_seed(options.seed)

    pieces: list[tuple[str, float | None]] = [(w, None) for w in re.split("(?= )", options.prompt)]
    pending = []
    print(options.prompt, end="", flush=True)
    for token, chance in generate(model, prompt, options.tokens):
        pending.append(token)
        text = tokenizer.decode(pending, skip_special_tokens=False)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # else it stops within a character
            print(text, end="", flush=True)
            pieces.append((text, chance))
            pending.clear()
    draw(pieces, options.picture)
    print(f"\nThe text, shaded by probability: {options.picture}")


if __name__ == "__main__":
    main()
