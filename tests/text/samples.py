"""Tiny random models with real tokenizers, trained on a few sentences."""

import io
import json
import shutil

import sentencepiece
import tokenizers

import tiny
from tolka.testing import save_random_model

SENTENCES = [
    "The house is small.",
    "A quick brown fox jumps over the lazy dog!",
    "Das Haus ist klein, aber schön.",
    "Où est la bibliothèque ? Très près d'ici.",
    "translate English to German: we have 12 apples and 345 pears.",
    "Why not write <b>tags</b>, | bars | and_under_scores?",
    "system user assistant",
]
AWKWARD = ["", " ", "two  spaces", " leading", "tab\tand\nline", "日本語 😀 naïve", "x" * 300]
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}"
    "{{ '<|im_start|>' + message.role + '\n' + message.content | trim + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def write_json(path, **changes):
    earlier = json.loads(path.read_text("utf-8")) if path.exists() else {}
    path.write_text(json.dumps(earlier | changes), "utf-8")


def copy_model(folder, destination, without=()):
    return shutil.copytree(folder, destination, ignore=shutil.ignore_patterns(*without))


def train_sentencepiece(sentences=SENTENCES, **settings):
    model = io.BytesIO()
    settings = {"vocab_size": 90, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1} | settings
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
        **settings,
    )
    return model.getvalue()


def save_translator(folder):
    """A T5 with spiece.model and the same unigram model as tokenizer.json."""
    proto = train_sentencepiece()
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    pieces = [(processor.id_to_piece(i), processor.get_score(i)) for i in range(len(processor))]
    save_random_model(tiny.t5(vocab_size=len(pieces), tie_word_embeddings=False), folder)
    tokenizer = tokenizers.SentencePieceUnigramTokenizer(pieces)
    tokenizer.model = tokenizers.models.Unigram(pieces, unk_id=2)
    tokenizer.add_special_tokens(["<pad>", "</s>", "<unk>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "spiece.model").write_bytes(proto)
    write_json(folder / "tokenizer_config.json", eos_token="</s>", pad_token="<pad>", extra_ids=0)
    return folder


def save_generator(folder):
    """A GPT-2 of 128 positions, with byte-level tokens in both forms, and a chat template."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    specials = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokenizer.train_from_iterator(SENTENCES, 330, 1, False, specials)
    size = tokenizer.get_vocab_size()
    model = tiny.gpt2(
        vocab_size=size, n_positions=128, bos_token_id=0, eos_token_id=2, tie_word_embeddings=False
    )
    save_random_model(model, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.save_model(str(folder))
    write_json(
        folder / "tokenizer_config.json",
        bos_token=specials[0],
        eos_token=specials[2],
        additional_special_tokens=[specials[1]],
        chat_template=TEMPLATE,
    )
    return folder
