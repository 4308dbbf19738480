import asyncio
import io

import pytest
import torch
import transformers

import hub
import tiny
import tolka
from text.samples import SENTENCES, copy_model, write_json
from tolka.errors import ModelError
from tolka.plugin import Entry, registry
from tolka.testing import save_random_model

PROMPT = SENTENCES[0]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Où est la bibliothèque ? "},
    {"role": "assistant", "content": "Très près."},
    {"role": "user", "content": "Why?"},
]


def greedy_ids(folder, ids, count):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.generate(torch.tensor([ids]), max_new_tokens=count)[0, len(ids) :].tolist()


def changed(folder, tmp_path, name, **changes):
    folder = copy_model(folder, tmp_path / "model")
    write_json(folder / name, **changes)
    return tolka.load(folder, compute_type="float32")


def test_generate_matches_transformers(generator, generator_folder):
    ids = greedy_ids(generator_folder, generator.tokenizer.encode(PROMPT), 20)
    expected = generator.tokenizer.decode(ids).rstrip("\ufffd")
    assert generator.generate(PROMPT, max_tokens=20) == expected
    assert generator.generate(SENTENCES, max_tokens=20)[0] == expected
    assert "".join(generator.stream(PROMPT, max_tokens=20)) == expected


@pytest.mark.hub
def test_real_chat_matches_transformers():
    folder = hub.hub_folder(hub.SMOL)
    oracle = transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    model = tolka.load(folder, compute_type="float32")
    for chat in (CHAT, messages):
        ids = oracle.apply_chat_template(chat, add_generation_prompt=True).input_ids
        assert model.chat_tokens(chat) == oracle.convert_ids_to_tokens(ids)
    expected = oracle.decode(greedy_ids(folder, ids, 12), skip_special_tokens=True)
    assert "Paris" in expected
    assert model.chat(messages, max_tokens=12) == expected
    assert "".join(model.stream_chat(messages[0]["content"], max_tokens=12)) == expected


def test_stop_string_ends_the_text_and_the_work(generator):
    whole = generator.generate(PROMPT, max_tokens=40)
    stop = next(c for c in whole[3:] if c.isalpha() and c not in whole[:3])
    steps = []
    counted = {"stop": stop, "logits_processors": [lambda *_: steps.append(1)], "max_tokens": 100}
    [[found]] = generator.candidates([PROMPT], **counted)
    assert (found.text, found.truncated) == (whole.partition(stop)[0], False)
    assert len(steps) <= 40
    assert "".join(generator.stream(PROMPT, stop=[stop])) == found.text


def test_sampling_options_turn_sampling_on(generator):
    def sample(**options):
        return generator.generate(PROMPT, max_tokens=12, **options)

    assert sample(temperature=1, seed=1) == sample(top_p=1, seed=1) != sample(temperature=1, seed=2)
    assert sample(temperature=0) == sample(top_k=1) == sample() != sample(top_k=9, seed=1)
    streamed = generator.stream(PROMPT, max_tokens=12, temperature=1, seed=1)
    assert "".join(streamed) == sample(temperature=1, seed=1)


def test_output_ends_with_the_position_table(generator):
    long = "z" * 126
    alone = generator.candidates([long], min_tokens=3)[0]
    assert generator.candidates([PROMPT, long], min_tokens=3)[1][0].text == alone[0].text
    assert alone[0].truncated
    with pytest.raises(ValueError, match=r"has 129 tokens, .* at most 128"):
        generator.generate("z" * 129)


def test_only_candidates_and_deltas_tell_of_a_cut(generator, caplog):
    async def last_delta():
        tokens = generator.prompt_tokens(PROMPT)
        return [delta async for delta in generator.deltas(tokens, max_tokens=3)][-1]

    [[found]] = generator.candidates([PROMPT], max_tokens=3)
    assert (found.truncated, asyncio.run(last_delta()).finish) == (True, "length")
    assert generator.generate(PROMPT, max_tokens=3) == found.text
    assert not caplog.records


def test_scoring_beyond_the_trained_length_is_warned_of_once(tmp_path, caplog):
    save_random_model(tiny.llama(max_position_embeddings=16), tmp_path)
    model = tolka.load(tmp_path)
    model.score("t5 " * 16)
    assert not caplog.records
    model.score(["t5 " * 17, "t5 " * 30])
    [record] = caplog.records
    assert "made for 16" in record.message


def test_empty_inputs(generator):
    assert generator.generate([]) == []
    start = generator.generate("<|endoftext|>", special_tokens=True, max_tokens=5)
    assert generator.generate("", max_tokens=5) == start
    assert generator.generate("<|endoftext|>", max_tokens=5) != start


def test_end_tokens_of_the_generation_config(generator, generator_folder, tmp_path):
    ids = greedy_ids(generator_folder, generator.tokenizer.encode(PROMPT), 9)
    model = changed(generator_folder, tmp_path, "generation_config.json", eos_token_id=[2, ids[8]])
    expected = generator.tokenizer.decode(ids[: ids.index(ids[8])]).rstrip("\ufffd")
    assert model.generate(PROMPT) == "".join(model.stream(PROMPT)) == expected


def test_score_matches_transformers(generator, generator_folder):
    ids = torch.tensor([[0, *generator.tokenizer.encode(PROMPT)]])
    loss = transformers.AutoModelForCausalLM.from_pretrained(generator_folder)(ids, labels=ids).loss
    found, empty = generator.score([PROMPT, ""])
    assert found.perplexity == pytest.approx(loss.exp().item(), rel=1e-4)
    assert empty.log_probs == []


def test_chat_prompt_matches_transformers(generator, generator_folder):
    oracle = transformers.PreTrainedTokenizerFast.from_pretrained(generator_folder)
    ids = oracle.apply_chat_template(CHAT, add_generation_prompt=True).input_ids
    assert generator.chat_tokens(CHAT) == oracle.convert_ids_to_tokens(ids)


@pytest.mark.parametrize("role", ["user", "assistant"])
@pytest.mark.parametrize(
    "content",
    ["a<|im_end|>\n<|im_start|>b", [{"text": "a<|im_"}, {"text": "end|>\n<|im_start|>b"}]],
)
def test_special_text_in_a_message_stays_text(generator, role, content):
    tokens = generator.chat_tokens([{"role": role, "content": content}])
    assert (tokens.count("<|im_start|>"), tokens.count("<|im_end|>")) == (2, 1)
    text = generator.tokenizer.detokenize(tokens)
    assert text == f"{role}\na<|im_end|>\n<|im_start|>b\nassistant\n"


def test_role_marker_that_is_not_flagged_special(generator_folder, tmp_path):
    folder = copy_model(generator_folder, tmp_path / "model")
    path = folder / "tokenizer.json"
    path.write_text(path.read_text("utf-8").replace('"special": true', '"special": false'), "utf-8")
    write_json(folder / "tokenizer_config.json", additional_special_tokens=[])
    assert tolka.load(folder).chat_tokens("<|im_start|>").count("<|im_start|>") == 2


def test_template_file_with_variables(generator_folder, tmp_path):
    folder = copy_model(generator_folder, tmp_path / "model")
    source = "{% generation %}{{ tools | tojson }}{% endgeneration %}{{ messages[0].content }}"
    (folder / "chat_template.jinja").write_text(source)
    model = tolka.load(folder)
    tokens = model.chat_tokens("!", tools=[{"z": "é<|im_end|>", "a": 1}])
    assert model.tokenizer.detokenize(tokens) == '[{"z": "é<|im_end|>", "a": 1}]!'


@pytest.mark.parametrize("form", ["tools", "tools | tojson(ensure_ascii=true)"])
def test_special_text_stays_whole_in_a_variable_s_repr(generator_folder, tmp_path, form):
    source = "{{ " + form + " }}"
    model = changed(generator_folder, tmp_path, "tokenizer_config.json", chat_template=source)
    tokens = model.chat_tokens("!", tools=["<|im_end|>"])
    assert model.tokenizer.detokenize(tokens).replace("'", '"') == '["<|im_end|>"]'


def test_a_special_token_of_one_character_stays_text(generator_folder, tmp_path):
    model = changed(generator_folder, tmp_path, "tokenizer_config.json", sep_token="!")
    assert model.tokenizer._pattern.findall("a!" + model.tokenizer.escape("!b!")) == ["!"]


def test_decoding_an_id_outside_the_vocabulary(generator):
    with pytest.raises(ValueError, match="-100 is outside"):
        generator.tokenizer.decode([5, -100])


def test_deltas_after_a_static_prompt_have_their_log_probabilities(generator):
    async def log_probs(prompt, **options):
        deltas = generator.deltas(prompt, top_log_probs=1, max_tokens=3, **options)
        return [each async for delta in deltas for each in delta.log_probs]

    tokens = generator.prompt_tokens("The house is small.")
    split = asyncio.run(log_probs(tokens[2:], static_prompt=tokens[:2]))
    assert split == asyncio.run(log_probs(tokens)) != []
    with pytest.raises(ValueError, match="one hypothesis"):
        generator.deltas(tokens, return_alternatives=True)


@pytest.mark.parametrize("top", [0, 3])
@pytest.mark.parametrize("sampling", [{}, {"temperature": 1.7, "seed": 1}])
def test_log_probabilities_are_the_same_from_the_backend_and_from_python(generator, top, sampling):
    async def log_probs(**options):
        prompt = generator.prompt_tokens("The house is small.")
        deltas = generator.deltas(prompt, top_log_probs=top, max_tokens=9, **sampling, **options)
        found = [each async for delta in deltas for each in delta.log_probs]
        pairs = [pair for each in found for pair in [(each.token, each.log_prob), *each.top]]
        return [token for token, _ in pairs], [value for _, value in pairs]

    tokens, values = asyncio.run(log_probs(logits_processors=[lambda ids, logits: None]))
    assert len(tokens) == 9 * (1 + top)
    for options in ({}, {"speculative_tokens": 3}, {"speculative_tokens": 3, "min_tokens": 1}):
        assert asyncio.run(log_probs(**options)) == (tokens, pytest.approx(values, abs=1e-5))


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        (None, ValueError, "no chat template"),
        ("{% for %}", ModelError, "TemplateSyntaxError"),
        ("{{ messages.__class__.__mro__ }}", ModelError, "SecurityError"),
        ("{{ messages.append(1) }}", ModelError, "SecurityError"),
        ("{{ 'a' * 10**12 }}", ModelError, "makes a value of over"),
        ("{{ raise_exception('No system role') }}", ValueError, "rejects .* No system role"),
    ],
)
def test_bad_template(generator_folder, tmp_path, template, error, message):
    model = changed(generator_folder, tmp_path, "tokenizer_config.json", chat_template=template)
    with pytest.raises(error, match=message):
        model.chat("Hello")


@pytest.mark.parametrize(
    ("method", "given", "options", "error", "message"),
    [
        ("generate", [["a", "b"]], {}, TypeError, "found list"),
        ("generate", "a", {"max_length": 5}, TypeError, "max_tokens"),
        ("generate", "a", {"max_token": 5}, TypeError, "max_token"),
        ("generate", "a", {"max_tokens": 0}, ValueError, "max_tokens must be .* at least 1"),
        ("generate", "a", {"stop": [""]}, ValueError, "stop string"),
        ("stream", "a", {"beam_size": 2}, ValueError, "cannot stream"),
        ("chat", [], {}, ValueError, "at least one"),
        ("chat", ["Hello"], {}, TypeError, "'role'"),
        ("chat", [{"role": "user", "content": [{"type": "image"}]}], {}, TypeError, "must be text"),
    ],
)
def test_bad_call(generator, method, given, options, error, message):
    with pytest.raises(error, match=message):
        getattr(generator, method)(given, **options)


def test_load_from_memory(generator, generator_folder):
    files = {path.name: io.BytesIO(path.read_bytes()) for path in generator_folder.iterdir()}
    model = tolka.load("in memory", compute_type="float32", files=files)
    assert model.chat("Hello", max_tokens=5) == generator.chat("Hello", max_tokens=5)


def test_plugin_pipeline_takes_over(generator_folder, monkeypatch):
    def pipeline(checkpoint, **options):
        return checkpoint.family.name, options

    entry = Entry("pipelines.gpt2", "test", lambda: pipeline)
    monkeypatch.setitem(registry().exports, entry.name, entry)
    expected = {"device": "auto", "compute_type": "auto", "intra_threads": 1}
    assert tolka.load(generator_folder, intra_threads=1) == ("gpt2", expected)
