"""`tolka chat`, from a pipe and at a terminal."""

import os
import select
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

import tiny
import tolka
from tolka.engine import read_checkpoint
from tolka.testing import save_random_model
from tolka_cli.chat import _Conversation

SHORT = ("--max-tokens", 4)


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def test_each_line_of_a_pipe_is_a_message_with_the_history(run, generator, generator_folder):
    system = [{"role": "system", "content": "S"}]
    first = generator.chat(system + said("Où"), max_tokens=4)
    second = generator.chat(system + said("Où", first, "/clear"), max_tokens=4)
    result = run("chat", generator_folder, *SHORT, "--system", "S", stdin="Où\r\n \n/clear")
    assert result.stdout_bytes == f"{first}\n{second}\n".encode()


def test_a_multimodal_checkpoint_states_its_context_in_a_section(tmp_path):
    save_random_model(tiny.llama(max_position_embeddings=16), tmp_path)
    checkpoint = read_checkpoint(tmp_path)
    model = tolka.text.TextGenerator(replace(checkpoint, config={"text_config": checkpoint.config}))
    model.tokenizer.settings["chat_template"] = "{{ messages[-1].content }}"
    with pytest.raises(ValueError, match="context holds 16"):
        _Conversation(model, None, None, {"max_tokens": 4}).reply("t5 " * 20, [].append)


@pytest.mark.parametrize("context", [None, 100, 10_000])
def test_a_long_conversation_forgets_its_start(generator, context, caplog, monkeypatch):
    prompts, deltas = [], generator.deltas
    monkeypatch.setattr(
        generator, "deltas", lambda prompt, **more: prompts.append(prompt) or deltas(prompt, **more)
    )
    conversation = _Conversation(generator, "Rule", context, {"max_tokens": 4})
    for turn in range(12):
        conversation.reply(f"n{turn}", [].append)
    assert max(map(len, prompts)) + 4 <= min(context or 128, 128)
    last = generator.tokenizer.detokenize(prompts[-1])
    assert ["Rule" in last, "n0" in last, "n11" in last] == [True, False, True]
    assert "forgets the oldest" in caplog.text
    history = list(conversation.history)
    with pytest.raises(ValueError, match="Shorten it"):
        conversation.reply("z" * 200, [].append)
    assert conversation.history == history


def test_ctrl_c_keeps_what_was_written(generator):
    conversation = _Conversation(generator, None, None, {"min_tokens": 60, "max_tokens": 60})
    written = []

    def write(text):
        written.append(text)
        if len(written) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        conversation.reply("a", write)
    assert conversation.history == said("a", written[0])


def test_errors(run, generator_folder, translator_folder):
    assert "cannot chat" in run("chat", translator_folder, stdin="a", status=1).stderr
    assert "--beam-size" in run("chat", generator_folder, "--beam-size", 2, status=2).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's terminals")
@pytest.mark.parametrize("status", [0, 130], ids=["ctrl-d", "sigterm"])
def test_at_a_terminal(generator, generator_folder, status):
    keyboard, terminal = os.openpty()
    command = [sys.executable, "-m", "tolka", "chat", generator_folder, "--compute-type", "float32"]
    pipes = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def prompt():
        shown = b""
        while not shown.endswith(b"\n> "):
            assert select.select([process.stderr], [], [], 120)[0], shown
            shown += (more := os.read(process.stderr.fileno(), 4096))
            assert more, shown
        return shown.decode()

    def enter(line):
        os.write(keyboard, f"{line}\n".encode())
        return prompt()

    with subprocess.Popen([*command, "--max-tokens", "4"], **pipes) as process:
        try:
            assert "Ctrl-D" in prompt()
            assert "Shorten it" in enter("z" * 200)
            for line in ("a", "/clear", "a"):
                enter(line)
            process.send_signal(signal.SIGTERM) if status else os.write(keyboard, b"\x04")
            output, _ = process.communicate(timeout=120)
        finally:
            process.kill()
            os.close(keyboard)
            os.close(terminal)
    assert process.returncode == status
    assert output == f"{generator.chat('a', max_tokens=4)}\n".encode() * 2
