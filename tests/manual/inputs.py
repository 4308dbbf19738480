"""Small stand-ins for the files that the manual's examples name."""

import json
import shutil

import numpy as np
import torch
from safetensors.numpy import save_file

import hub
from converters.frameworks import made, test_fairseq, test_marian
from speech.recordings import speak, write_media

SPOKEN = "The children are playing in the garden."


def _text(*lines):
    return lambda path: path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def _lectures(folder):
    folder.mkdir()
    write_media(folder / "first.mp4", speak(SPOKEN), "aac", video=True)


def _adapter(folder):
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]}
    config |= {"base_model_name_or_path": hub.SMOL}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    name = "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight"
    tensors = {
        name.format(layer, part): np.full(shape, 0.01, np.float32)
        for layer in range(30)
        for part, shape in {"A": (2, 576), "B": (576, 2)}.items()
    }
    save_file(tensors, folder / "adapter_model.safetensors")


def _opennmt_py(folder):
    folder.mkdir()
    torch.save(made.opennmt_py(), folder / "model_step_50000.pt")


def _opus_mt(folder):
    proto, pieces = made.piece_model()
    test_marian.save(folder, [pieces.id_to_piece(i) for i in range(3, len(pieces))])
    for side in ("source", "target"):
        (folder / f"{side}.spm").write_bytes(proto)


def _fairseq(path):
    (data := path.with_name("data-bin")).mkdir()
    shutil.move(test_fairseq.save(data, test_fairseq.port("Bart"), "Bart"), path)


def _ctranslate2(folder):
    from ctranslate2.converters import OpusMTConverter

    OpusMTConverter(str(test_marian.save(folder.with_name("marian")))).convert(str(folder))


_MAKERS = {
    "checkpoint_best.pt": _fairseq,
    "documents.txt": _text("Berlin is known for its museums.", "Berlin has 3.9 million people."),
    "ende_ct2": _ctranslate2,
    "guide.md": _text("# The house", "", "The house is **small**."),
    "lectures/": _lectures,
    "my-adapter": _adapter,
    "news.de": _text("Das Haus ist klein."),
    "news.en": _text("The house is small."),
    "opus-en-de": _opus_mt,
    "run/": _opennmt_py,
    "talk.mp3": lambda path: write_media(path, speak(SPOKEN), "libmp3lame"),
    "text.txt": _text(*(f"On day {n} they read {n * n} pages of the report." for n in range(40))),
    "texts.txt": _text("The house is small.", "It is a tiny home."),
}


def make_inputs(code, folder):
    for name, make in _MAKERS.items():
        if name in code and not (folder / name).exists():
            make(folder / name)
