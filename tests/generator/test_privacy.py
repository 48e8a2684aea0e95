import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kits import KitWriter, seal, write
from pages import built, refusal
from rungkit.kit.privacy import find_leaks, scrub
from running import figures_of, rungkit

# Addresses are from the ranges kept for documentation, and keys are made up.
PRIVATE = {
    "connect to 192.0.2.17:8000 failed": "192.0.2.17",
    "no route to [2001:db8::17]:8000": "2001:db8::17",
    "POST http://gpubox:8000/v1/chat/completions": "gpubox",
    "POST https://llm.example.com/v1/chat": "llm.example.com",
    "Cannot connect to host gpubox:8000 ssl:default": "gpubox",
    "lost gpubox.internal.example.com": "gpubox",
    "lost gpubox.lan.": "gpubox",
    "no file /home/someone/models/a.gguf": "someone",
    "no file C:\\Users\\someone\\a.gguf": "someone",
    "Authorization: Bearer abcdefgh12345678": "abcdefgh",
    "bad key sk-" + "a1" * 12: "a1a1",
    "HF_TOKEN=hf_" + "a1" * 12: "a1a1",
    "vllm serve --api-key opensesame": "opensesame",
    "card GPU-5ec2e700-0000-0000-0000-000000000001 fell": "5ec2e700",
}
HARMLESS = [
    "http://127.0.0.1:8000 and http://localhost:11434 and 0.0.0.0",
    "driver 580.178.04, cudnn 9.10.2.21, torch 2.11.0+cu130",
    "2027-01-02T15:45:50.232391Z at 10:20:30",
    '{"prompt_tokens": 512, "max_tokens": 256, "api_key_env": "MY_KEY"}',
    "see https://example.org/paper and std::vector",
]


@pytest.mark.parametrize(("text", "secret"), PRIVATE.items())
def test_a_leak_is_refused_by_file_and_line_and_redacted_into_a_kit_that_parses(tmp_path, text, secret):
    writer = KitWriter(tmp_path / "kit/bench")
    writer.rung("600W", request=lambda i: {"ok": False, "error": text} if i == 2 else {})
    kit, page = writer.done(), tmp_path / "site/post.md"
    write(page, '+++\nkit = "../kit/bench"\n+++\n{{section findings}}\n')
    assert "raw.jsonl:3: error [private]" in refusal(page)
    rungkit("redact", kit, "-o", tmp_path / "clean")
    assert not any(secret in path.read_text() for path in (tmp_path / "clean").rglob("*") if path.is_file())
    assert figures_of(tmp_path / "clean") == figures_of(kit)
    assert secret in (kit / "rungs/main-600W-c1-b1/raw.jsonl").read_text()
    kit.rename(tmp_path / "old")
    (tmp_path / "clean").rename(kit)
    assert "redacted-" in built(page).text


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_passes(text):
    assert find_leaks(text) == []


def test_the_gate_reads_the_page_too_and_never_repeats_a_key(write_page):
    output = refusal(write_page("Fine.\n\n`export KEY=sk-" + "a1" * 12 + "`"))
    assert "post.md:7: error [private]" in output
    assert "a1a1a1" not in output


def test_an_author_may_allow_a_text(write_page):
    assert "mail@example.org" in built(write_page("Write to mail@example.org", 'allow = ["mail@example.org"]\n')).text


def test_redaction_keeps_bare_json_values_slugs_and_toml_valid(tmp_path):
    writer = KitWriter(tmp_path / "kit", software={"password": 12345678})
    writer.rung("600W", lane="zeus")
    write(tmp_path / "kit/plan.toml", 'url = "http://zeus:8000"\n')
    rungkit("redact", seal(writer.done()), "-o", tmp_path / "clean", "--word", "zeus")
    assert json.loads((tmp_path / "clean/kit.json").read_text())["software"] == {"password": "redacted-key-1"}
    assert "zeus" not in tomllib.loads((tmp_path / "clean/plan.toml").read_text())["url"]
    assert not any("zeus" in id for id in figures_of(tmp_path / "clean"))
    assert "never overwritten" in rungkit("redact", tmp_path / "kit", "-o", tmp_path / "clean", status=1).output


@given(st.lists(st.sampled_from([*PRIVATE, *HARMLESS, '"', "\\", "\n"]), max_size=5))
def test_scrubbed_text_has_no_leak_left(parts):
    assert find_leaks(scrub(" ".join(parts))) == []
