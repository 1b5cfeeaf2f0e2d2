"""Runs architectures from `transformers` through the back end of `torch.compile`, beside eager.

    python tools/torch_models.py [WORD]

Each is small, has random weights and trains with its dropout, at four input sizes. A row gives the
worst relative errors of the loss and of the whole gradient, the number of Dynamo's graphs, and then
any ops that fell back.
"""

import sys

import torch
import transformers as hf
from torch._dynamo.utils import counters

import fusile as fs

SIZES = [(2, 12), (3, 17), (5, 20), (6, 31)]  # a batch, and a length
ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER |= {"intermediate_size": 64}
WORDS = {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}


def tokens(batch, n):
    return torch.randint(3, 99, (batch, n))


def text(batch, n):
    mask = torch.arange(n) < torch.randint(n // 2, n + 1, (batch, 1))
    mask[0, -1] = False
    return {
        "input_ids": tokens(batch, n),
        "attention_mask": mask.long(),
        "labels": tokens(batch, n),
    }


def images(batch, n):
    return {"pixel_values": torch.randn(batch, 3, 2 * n, 40), "labels": torch.randint(2, (batch,))}


def patches(batch, n):
    return images(batch, n) | {"interpolate_pos_encoding": True}


def spectra(batch, n):
    return {"input_features": torch.randn(batch, 16, 40), "labels": tokens(batch, n)}


def waves(batch, n):
    return {"input_values": torch.randn(batch, 100 * n), "labels": torch.randint(2, (batch,))}


def whisper():
    sides = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
    both = {f"{side}_{k}": n for side in ("encoder", "decoder") for k, n in sides.items()}
    sizes = {"d_model": 32, "num_mel_bins": 16, "max_source_positions": 20}
    config = hf.WhisperConfig(**both, **sizes, **WORDS, decoder_start_token_id=1)
    return hf.WhisperForConditionalGeneration(config)


def wav2vec2():
    front = {"conv_dim": (16, 16), "conv_kernel": (10, 8), "conv_stride": (5, 4)}
    positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 2}
    config = hf.Wav2Vec2Config(**ENCODER, **front, **positions, mask_time_prob=0.0)
    return hf.Wav2Vec2ForSequenceClassification(config)


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    return hf.T5ForConditionalGeneration(hf.T5Config(**sizes, **WORDS, decoder_start_token_id=0))


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    return hf.ResNetForImageClassification(config)


MODELS = {
    "BERT": (lambda: hf.BertForMaskedLM(hf.BertConfig(**ENCODER, **WORDS)), text),
    "GPT-2": (
        lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=2, n_head=4, **WORDS)),
        text,
    ),
    "Llama": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**ENCODER, **WORDS, num_key_value_heads=2)),
        text,
    ),
    "T5": (t5, text),
    "ViT": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**ENCODER, image_size=32, patch_size=8)),
        patches,
    ),
    "ResNet": (resnet, images),
    "Whisper": (whisper, spectra),
    "wav2vec 2.0": (wav2vec2, waves),
}


def loss_and_gradient(model, function, inputs):
    torch.manual_seed(1)
    model.zero_grad()
    (loss := function(**inputs).loss).backward()
    gradients = [x.grad.flatten() for x in model.parameters() if x.grad is not None]
    return loss.detach(), torch.cat(gradients)


def main(word=""):
    for name, (make, inputs_of) in MODELS.items():
        if word not in name:
            continue
        torch._dynamo.reset()
        counters.clear()
        torch.manual_seed(0)
        model, errors = make().train(), []
        compiled = torch.compile(model, backend="fusile")
        for inputs in [inputs_of(*sizes) for sizes in SIZES]:
            found, expected = (loss_and_gradient(model, f, inputs) for f in (compiled, model))
            errors.append([(a - b).norm() / b.norm() for a, b in zip(found, expected)])
        loss, gradient = torch.tensor(errors).amax(0).tolist()
        graphs = counters["stats"]["unique_graphs"]
        print(f"{name:12} loss {loss:.0e}, gradient {gradient:.0e}, {graphs} graphs", flush=True)
        for fallback in fs.torch_fallbacks(clear=True):
            print("    {}: {} (at {})".format(*fallback))


if __name__ == "__main__":
    main(*sys.argv[1:])
