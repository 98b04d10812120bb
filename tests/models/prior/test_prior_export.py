"""The formats that a prior cannot be exported in."""

from support.tiny import train_tiny


def test_a_refusal_gives_its_reason(cli, shapes, tokenizer, tmp_path):
    run = train_tiny("prior", shapes, tmp_path / "run", {"train.steps": 1}, tokenizer)
    outcome = cli("export", run, "--out", tmp_path / "out", "--format=onnx")
    assert (outcome.status, "token by token" in outcome.err) == (2, True)
