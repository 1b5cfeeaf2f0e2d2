"""Tag the parts of speech of ambiguous, generated sentences with an LSTM and a CRF."""

import argparse
import random
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor, nn
from fusile.recipes import CRF

# Each tag's words, most of which have another tag too, and the tags that may follow it.
GRAMMAR = {
    "DET": ("the that some our", "ADJ NOUN NOUN"),
    "ADJ": ("old light fast round back", "ADJ NOUN NOUN NOUN"),
    "NOUN": ("man boats duck fish watch light round back", "VERB VERB PREP STOP"),
    "VERB": ("man duck fish watch light like back", "DET DET ADV PREP"),
    "ADV": ("fast back round past", "PREP STOP"),
    "PREP": ("like near round past", "DET"),
    "STOP": (".", ""),
}
TAGS = list(GRAMMAR)
WORDS = sorted({word for words, _ in GRAMMAR.values() for word in words.split()})
LONGEST, WIDTH, BATCH = 12, 32, 32


def corpus(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The words and tags of sentences, padded with 0, and their lengths."""
    rows, lengths = [], []
    while len(rows) < count:
        tags = ["DET"]
        while tags[-1] != "STOP":
            tags.append(random.choice(GRAMMAR[tags[-1]][1].split()))
        if "VERB" in tags and len(tags) <= LONGEST:
            row = [(WORDS.index(random.choice(GRAMMAR[t][0].split())), TAGS.index(t)) for t in tags]
            rows.append(row + [(0, 0)] * (LONGEST - len(row)))
            lengths.append(len(row))
    return *fs.unstack(fs.asarray(rows), axis=2), fs.asarray(lengths)


class Tagger(nn.Module):
    """The LSTM reads from the left only. The CRF lets later words change an earlier tag."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(WORDS), WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, len(TAGS))
        self.crf = CRF(len(TAGS))

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.lstm(self.embedding(words))[0])


def draw(moves: Tensor, words: Tensor, guesses: Tensor, tags: Tensor, path: Path) -> None:
    figure = Figure(figsize=(13, 4.6), layout="constrained")
    matrix, text = figure.subplots(1, 2, width_ratios=(1, 2.3))
    figure.colorbar(matrix.imshow(np.asarray(moves), "RdBu", norm=CenteredNorm(), aspect="auto"))
    matrix.set_xticks(range(len(TAGS)), TAGS, rotation=90)
    matrix.set_yticks(range(len(TAGS)), TAGS)
    matrix.set(title="Learned transition scores", xlabel="to", ylabel="from")
    for (row, column), guess in np.ndenumerate(np.asarray(guesses)):
        if guess >= 0:
            label = f"{WORDS[words[row, column]]}\n{TAGS[guess]}"
            edge = "none" if guess == tags[row, column] else "red"
            box = {"facecolor": colormaps["Pastel2"](guess), "edgecolor": edge, "linewidth": 2}
            text.text(column, row, label, ha="center", va="center", bbox=box)
    text.set(xlim=(-0.6, LONGEST - 0.4), ylim=(len(words) - 0.5, -0.5))
    text.set_title("Held-out sentences as tagged, with any mistakes outlined in red")
    text.axis("off")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--picture", type=Path, default=Path("output/crf_tagger.png"))
    options = parser.parse_args()
    random.seed(0)
    fs.manual_seed(0)

    model = Tagger()
    optimizer = fs.optim.Adam(model.parameters(), lr=0.01)

    @fs.jit
    def step(words: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = -fs.mean(model.crf(model(words), tags, lengths))
        loss.backward()
        optimizer.step()
        return loss.detach()

    for k in range(1, options.steps + 1):
        loss = step(*corpus(BATCH))
        if k in (1, options.steps) or k % 50 == 0:
            print(f"  step {k:3}/{options.steps}  loss {loss:6.3f}", flush=True)

    words, tags, lengths = corpus(500)
    with fs.no_grad():
        guesses, _ = model.crf.viterbi(model(words), lengths)
    print(f"Held-out accuracy: {fs.sum(guesses == tags) / fs.sum(lengths):.1%} of words")
    draw(model.crf.transitions.detach(), words[:7], guesses[:7], tags[:7], options.picture)
    print(f"Transitions and tagged sentences: {options.picture}")


if __name__ == "__main__":
    main()
