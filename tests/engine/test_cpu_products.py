"""The way to oneDNN's matrix products, which must cost no precision and leave no trace."""

import pytest
import torch

from impasto.engine import cpu


@pytest.fixture
def on_amd(monkeypatch):
    found = {"cpu_name": "AMD EPYC", "avx512_bf16": True, "avx_vnni": True}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: found, raising=False)
    return found


def switches():
    own = torch.backends.mkldnn.matmul.fp32_precision, torch.backends.cuda.matmul.fp32_precision
    return (*own, torch.get_float32_matmul_precision())


def test_products_keep_the_precision_of_float32_and_the_switches_are_put_back(on_amd):
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    before = switches()
    with cpu.fastest_products():
        switches()  # PyTorch raises here if they disagree
        assert (a @ b - a.double() @ b.double()).abs().max() < 2e-4  # bf16 is off by 0.1
    assert switches() == before


def test_a_library_that_rounds_is_not_used(on_amd, monkeypatch):
    monkeypatch.setattr(cpu, "_multiplies_exactly", lambda: False)
    with cpu.fastest_products():
        assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize("other", [{"cpu_name": "Intel Xeon"}, {"avx_vnni": False}])
def test_other_cores_are_left_alone(on_amd, other):
    on_amd.update(other)
    before = switches()
    with cpu.fastest_products():
        assert switches() == before


def test_the_callers_own_choice_stands(on_amd, monkeypatch):
    monkeypatch.setattr(type(torch.backends.mkldnn.matmul), "fp32_precision", "ieee", raising=False)
    with cpu.fastest_products():
        assert torch.get_float32_matmul_precision() == "highest"


def test_small_products_go_back_to_the_usual_library_for_a_while(on_amd, monkeypatch):
    monkeypatch.setattr(cpu, "_multiplies_exactly", lambda: True)
    with cpu.fastest_products():
        before = switches()
        with cpu.small_products():
            assert torch.backends.mkldnn.matmul.fp32_precision == "ieee"
        assert switches() == before
