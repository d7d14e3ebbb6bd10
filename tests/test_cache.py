import pytest
import torch

from conftest import CPU
from dualsplat.cache import Shelf, TensorCache
from dualsplat_shared.errors import DualSplatError

VALUES = torch.arange(600.0).view(20, 30)
DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zero-filled": lambda content: bytes(len(content)),
    "zero-filled data": lambda content: content[:500] + bytes(100) + content[600:],
}


def open_shelf(directory):
    return Shelf(directory, ["a"], TensorCache(1 << 20), CPU)


def test_stored_tensor_is_a_copy_in_memory_and_on_disk(tmp_path):
    shelf = open_shelf(tmp_path)
    shelf[0] = source = VALUES.clone().T
    source.zero_()
    assert torch.equal(shelf[0], VALUES.T)
    assert torch.equal(open_shelf(tmp_path)[0], VALUES.T)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_file_is_recomputed(tmp_path, damage):
    open_shelf(tmp_path)[0] = VALUES
    path = tmp_path / "a.npy"
    path.write_bytes(damage(path.read_bytes()))
    shelf = open_shelf(tmp_path)
    assert not shelf.full
    with pytest.raises(DualSplatError, match=r"a\.npy"):
        shelf[0]
    assert torch.equal(shelf.get(0, lambda: VALUES + 1), VALUES + 1)
    assert torch.equal(open_shelf(tmp_path)[0], VALUES + 1)
